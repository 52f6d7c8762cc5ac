#include <doctest/doctest.h>

#include "monitor/recording/codec.h"
#include "monitor/recording/secrets.h"

namespace lowtide {
namespace {

using Words = std::vector<std::string>;

}  // namespace

TEST_CASE("secrets are masked") {
  CHECK(mask_secrets(Words{"--hub-token", "a b", "--api_key=c d", "db.password=e;f", "x"}) ==
        Words{"--hub-token", "***", "--api_key=***", "db.password=***", "x"});
  CHECK(mask_secrets("HF_TOKEN=abc python x.py --password 'a b' --lr 1") ==
        "HF_TOKEN=*** python x.py --password '***' --lr 1");
  CHECK(mask_secrets(R"({"apiKey": "abc", "lr": 1})") == R"({"apiKey": "***", "lr": 1})");
  CHECK(mask_secrets("https://me:pw@host/a@b?sig=abc&v=1") == "https://***@host/a@b?sig=***&v=1");
  CHECK(mask_secrets("Authorization: Bearer abc") == "Authorization: Bearer ***");
  CHECK(mask_secrets("login hf_" + std::string(34, 'q')) == "login ***");
  CHECK(mask_secrets("login " + std::string(20, 'a') + std::string(20, '7')) == "login ***");
}

TEST_CASE("secrets are masked under less usual names") {
  for (const auto& words : std::vector<Words>{{"-H", "Authorization: token s3cret"},
                                              {"WANDB.API_KEY", "s3cret"},
                                              {"-u", "me:s3cret"},
                                              {"postgres://me:a/s3cret@host/db"},
                                              {"--api-keys", "s3cret"},
                                              {"--token-value", "s3cret"},
                                              {"WANDB_API_KEY_2=s3cret"},
                                              {"db.password=a s3cret"},
                                              {"--webhook-url=https://host/s3cret"}}) {
    CHECK(encode(Header{.command = mask_secrets(words)}).find("s3cret") == std::string::npos);
  }
}

TEST_CASE("ordinary arguments are not masked") {
  const Words words{
      "--tokenizer", "bert", "--max-tokens=512",        "--use-auth-token",
      "--lr",        "1e-4", "hf_cache_for_run_12",     "data=/sets/coco-2017/train.yaml",
      "--eos_token", "</s>", "http://localhost:80/a@b", "m/snapshots/" + std::string(40, '7'),
      "--monkey",    "see"};
  CHECK(mask_secrets(words) == words);
}

TEST_CASE("only memory settings are taken from the environment") {
  CHECK(memory_settings({"HF_TOKEN=x", "MALLOC_ARENA_MAX=2", "MALLOC_ARENA_MAX_TOKEN=3",
                         "LD_PRELOAD"}) == TextMap{{"MALLOC_ARENA_MAX", "2"}});
}

TEST_CASE("no text of a probe's message keeps a secret") {
  const std::string text = "password=s3cret";
  const std::vector<Holder> holders{{.path = text, .line = text}};
  ProbeMessage message{
      .path = text,
      .fault = text,
      .failure = ExceptionInfo{.message = text, .line = text, .causes = {text}, .holders = holders},
      .notice = text,
      .rescue = Rescue{.fault = text},
      .fixes = {{.detail = text}},
      .census = Holdings{.line = text, .holders = holders, .fault = text}};
  mask_secrets_in(message);
  CHECK(encode(message).find("s3cret") == std::string::npos);
}

}  // namespace lowtide
