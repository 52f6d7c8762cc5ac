#include "monitor/recording/source_masker.h"

#include <doctest/doctest.h>

namespace lowtide {

TEST_CASE("ordinary code is quoted as it is written") {
  for (const std::string code :
       {R"(self.scores["vertex_error"].append(error.numpy()))", "cache[key] = torch.ones(500_000)",
        "self.running.mul_(0.9).add_(1e-5 * torch.stack([mean, var]))",
        R"(self.opened[path] = h5py.File(path, "r")["field"])", "größe += loss"}) {
    CHECK(mask_code(code) == code);
  }
}

TEST_CASE("a quoted line keeps no comment and no secret") {
  CHECK(mask_code("x = 1  # hunter2") == "x = 1");
  CHECK(mask_code(R"(load(token="test", pin=48213))") == R"(load(token="***", pin=***))");
  CHECK(mask_code(R"(env["API_KEY"] = 'model')") == R"(env["***"] = '***')");
  for (const std::string code :
       {"get('hf_Ab1Ab1Ab1Ab1Ab1Ab1')", "x['hf_Ab1Ab1Ab1Ab1Ab1Ab1']", "f(['Ab1horse'])",
        "get(f'https://me:Ab1@host/{x}')", "f('''a\nAb1Ab1''')", "f('Ab1Ab1", "f(r'\\'Ab1Ab1')",
        "f(0xAb1Ab1Ab1Ab1Ab1Ab1)"}) {
    CAPTURE(code);
    CHECK(mask_code(code).find("Ab1") == std::string::npos);
  }
}

TEST_CASE("a statement is quoted on one line, and only from where code begins") {
  const std::string source =
      "text = '''\nhunter2\n'''\n\n    kept.append(  # why\r\n  a,\n  b\n)\ny = 1 + \\\n  2";
  CHECK(quote_line(source, 5) == "kept.append(a, b)");
  CHECK(quote_line(source, 6) == "a,");
  CHECK(quote_line(source, 9) == "y = 1 + 2");
  for (const int number : {-1, 0, 2, 3, 4, 11}) CHECK_FALSE(quote_line(source, number));
  CHECK(mask_code("f(" + std::string(300, 'x') + ")") == "f(...");
}

}  // namespace lowtide
