#include "monitor/recording/vocabulary.h"

#include <algorithm>
#include <set>
#include <string>

#include "base/text.h"

namespace lowtide::vocabulary {
namespace {

/// Stems: a word may add one of `endings`.
constexpr std::string_view common_words =
    "able abort about above absolute acc accelerate accelerator accept access accum accumulate "
    "accumulation across action activation active actual adafactor adagrad adam adamw adapter add "
    "addition address after again against algorithm alias align alive all alloc allocate allocator "
    "allow allowed alone along alpha already also although always ambiguous among amp an ancdata "
    "and annotation another any api appear append apply appropriate apptainer arange archive are "
    "aren arg argument argv around array as ascii assert assign associate assume async "
    "asynchronous at attach attempt attention attn attribute audio aug augment auth authenticate "
    "authorization authorize auto autocast autograd automatic available avoid await axes axis back "
    "backbone backend backward bad barrier base bash batch be bearer because been before began "
    "begin behavior behaviour being below best beta between bf16 bfloat16 bias big bigger binary "
    "bind bit bitsandbytes blas block bn body bool boolean both bound box break broadcast broken "
    "bucket buffer bug build built builtin bus busy but by byte c10 c10d cache calculate call "
    "callable callback can cannot capability capacity caption capture case cased cast cat catch "
    "caught cause cd central certificate cfg chain change channel char character chat check "
    "checkpoint checksum child children choose chunk circular ckpt class classify clean clear "
    "client clone close cls cluster cmd code codec coef collate collect collective color column "
    "combine command common communicate communicator compare compatible compile complete complex "
    "component compress compression compute concat concatenate conda condition conf config "
    "configuration configure conflict connect consider consistent constant constraint construct "
    "consume contain content context contiguous continue control conv conv1d conv2d conv3d "
    "conversion convert convolution cookie copy core coroutine correct correspond corrupt cosine "
    "could couldn count cpp cpu crash create credential criterion crop cross csv cublas cuda cudnn "
    "current custom cycle cyclic daemon data dataloader dataset db ddp dead deadline deadlock "
    "debug decay decode decoder decompression deep deepspeed default define delete delimiter "
    "denied dense depend deprecate depth descriptor deserialize desire destination destroy detach "
    "detail detect determine deterministic dev device dict dictionary did didn differ different "
    "diffusers diffusion dilation dim dimension dir direct directory disable disconnect disk "
    "dispatch dist distill distribute divide divisible division do docker docs document does doesn "
    "don done double down download driver drop dropout dropped ds dsa dst dtensor dtype due dump "
    "duplicate during dynamic dynamo each eager early echo either element else ema embed embedding "
    "empty enable enclose encode encounter end endpoint enforce engine enough ensure enter entire "
    "entropy entry env environment eof epoch eps eq equal err errno error establish eval evaluate "
    "even event every exact example exceed except exception exclude exclusive exe exec executable "
    "execute exhaust exist exit exitcode exp expand expandable expect experiment expire explicit "
    "exponent export expose expression extension extra extract factor fail failure fall fallback "
    "false far fast fatal fault fc fd feature fetch few field file filename fill filter final find "
    "finetune finish finite first fit fix flag flash flat flatten float float16 float32 float64 fn "
    "focal fold folder follow for forbidden force foreach fork form format forward found fp16 fp32 "
    "fp8 fraction fragment frame free freeze from frozen fsdp full fully func function further "
    "fuse future gamma garbage gather gelu gemm gen general generate generator get getting give "
    "given global gloo go got gpu grad gradient graph greater group grow gs guard had half halt "
    "handle hang happen hard has hash hasn have head header height help here hf hidden high hint "
    "hip hold hook host how however http https hub huggingface hyp id identical identify idle ids "
    "idx if ignore illegal image img immediate implement implicit import impossible in include "
    "incompatible incomplete inconsistent incorrect increase indent index indicate indices "
    "inductor inf infer inference infinite infinity info information inhomogeneous init initial "
    "initialise initialize inner inplace input insert inside inst install instance instantiate "
    "instead instruct instruction insufficient int int16 int32 int4 int64 int8 integer intend "
    "interface intermediate internal interpolate interpolation interpreter interrupt into invalid "
    "inverse io ipc is isn issue it item iter iterable iterate iteration its jit job join jpg json "
    "just keep kernel key keyboard keyword kill kind know known kwargs label lack lambda language "
    "large last late later latest launch layer layout lazy lead leaf leak learn least leave left "
    "len length less let level lib library lightning like limit line linear link list literal live "
    "lm ln load loc local localhost locate lock log logger logging logic login logits long look "
    "lookup loop lora loss lost low lowtide lr machine made mae main make malformed malloc mamba "
    "manage many map mapping mask master mat1 mat2 match math matmul matrices matrix max maximum "
    "may maybe mean measure medium mem member memory memoryerror merge mesh message meta metadata "
    "method metric might min mini minimum mismatch miss mix mixup mkl mlp mmap mode model modify "
    "module modulo momentum more mosaic most move mpirun mps mse much multi multiple multiply "
    "multiprocess must mutable mutual name nan nano native nccl ndarray ndim necessary need negate "
    "negative neither nest network never new next nf4 nice nll nms nn nnodes no node nohup noise "
    "non none nonetype nor norm normal not note nothing now nproc null num number numel numeric "
    "numpy nvidia nvml obj object observe obtain occur of off offline offload offset often ok old "
    "on once one online only onto oom op open operand operate operation operator ops opt optim "
    "optimize option or order ordinal origin original os other otherwise our out outer output "
    "outside over overfit overflow overlap override overwrite own pack package pad padded padding "
    "page pair parallel param parameter parent parse part partial pass passphrase passwd password "
    "past patch path patience pattern peer pending per perform perhaps period permission permit "
    "persistent phase picklable pickle pid pil pin pip pipe pipeline pixel pixi place placement "
    "plain plan platform please plot plugin png poetry point policy pool pop port position "
    "positive possible post postgres pre precision pred predict prefetch prefix prepare preprocess "
    "present preserve pretrain prevent previous primary print prior private probability probably "
    "problem proc process produce product profile program progress proj project prompt proper "
    "property protocol provide pt pth push put pwd py python python3 pytorch quantize query queue "
    "quit quota raise raised ram ran rand randn random range rank rate rather ratio raw rdzv re "
    "reach read ready real reason receive recent recognize recommend record recover recursion recv "
    "redis reduce reduction ref refer reference refuse register regular reinitialize reject "
    "relative release relu remain remote remove rename rendezvous repeat replace replica replicate "
    "repo report repository represent request require rerun res reserve reset reshape resize "
    "resolution resolve resource respond response restart restore result resume retain retrieve "
    "retry return reuse rgb right rocm role root round row rpc rule run running runtime s3 safe "
    "safetensors same sample save sbatch scalar scale scatter sched schedule schema scheme scope "
    "score script sdpa search second secret section see seed seek seem seg segment select self "
    "semaphore send sent separate seq sequence sequential serialize server service session set "
    "setting setup several sgd sh shape shard share shell shm short shot should show shuffle shut "
    "shutdown side sigabrt sigbus sigint sigkill sign signal signature sigsegv sigterm simple "
    "since single singleton singular singularity size skip skipped sleep slice slot slow slurm "
    "small smooth so socket softmax some something sort source space sparse spawn spec special "
    "specific specify split sqrt squeeze src srun ssh ssl stable stack stacktrace stage stale "
    "standalone standard start stat state statement static status std stderr stdin stdout step "
    "still stop stopped storage store str strategy stream strict stride string struct structure "
    "student sub subclass submodule subprocess subscript subscriptable subset success successful "
    "such sudo suffix sum supply support sure surrogate swap symbol sync synchronize syntax sys "
    "system table tail take taken target task tcp teacher temp temperature template temporary "
    "tensor tensorboard terminate test text tf tf32 than that the their them then there these they "
    "this those though thread three threshold through throw thrown tied time timeout timestep tiny "
    "tmp to together token tokenize too tool top topk torch torchrun torchvision total trace "
    "traceback track train transfer transform transformer transpose tried trigger triton true "
    "truncate try trying tune tuple turn twice two txt type typical uint8 unable unallocated "
    "unauthorized unavailable unbound uncased undefined under underflow unet unexpected unhandled "
    "unhashable unicode uninitialized unique unit unknown unless unmatched unpack unpickle "
    "unreachable unrecognized unsafe unspecified unsqueeze unsupported until unused up update "
    "upgrade upload upon url usage use user username using usual utf util uv vae val valid "
    "validate value var variable variant vector verbose verify version via video view virtual "
    "visible vocab wait wandb want warmup warn was wasn watch watchdog way wd we weight well were "
    "what when where whether which while whole whose why width winerror will window with within "
    "without won word work workdir workspace world would wrap wrapped wrapper write written wrong "
    "xformers xl "
    "xla xpu yaml yes yet yield you your zero zip";

/// Libraries, models and datasets. A name may add a version or a size.
constexpr std::string_view products =
    "albumentations alexnet alpaca anaconda apex av axolotl bert boto celeba cifar cityscapes clip "
    "coco colab controlnet convnext cv deit densenet detectron detr dino dreambooth efficientnet "
    "einops falcon fashion flux gemma gpt hydra imagenet jax jupyter kaggle keras llama llava "
    "matplotlib megatron miniconda mistral mixtral mlflow mmcv mmdet mmengine mnist mobilenet nemo "
    "omegaconf onnx opencv pandas peft phi pillow pyarrow qlora qwen ray resnet resnext roberta "
    "sam scipy sd sdxl sklearn squad swin tensorflow timm torchaudio torchdata torchmetrics tqdm "
    "trl ultralytics unsloth vgg vit vllm voc whisper wikitext yolo yolov";

constexpr std::string_view quantities =
    "allocate batch bs capacity channel count dim dimension element epoch errno every exitcode "
    "expect frame freq got height imgsz index interval item iter iteration layer len length level "
    "limit line lr max min nnodes nproc num numel offset pid port position prefetch process rank "
    "resolution sample seed shape size status step tensor thread timeout tokens total version "
    "warmup width worker";

constexpr std::string_view units =
    "% b byte bytes g gb gib h k kb kib m mb mib milliseconds min ms s seconds t tb tib";

constexpr std::string_view file_extensions =
    "arrow bat bin cfg ckpt cmd cpp csv cu dll gguf h h5 ipynb jpeg jpg json jsonl log npy npz "
    "onnx parquet pkl png pt pth py safetensors sh so tar toml txt yaml yml";

constexpr std::string_view endings = "al ally ation d ed er ers es ing ion ions ly ment or r rs s";

/// A list of lower-case words, with spaces between them.
class WordSet {
 public:
  explicit WordSet(std::string_view list) {
    for (const auto word : split(list)) words_.insert(word);
  }

  [[nodiscard]] bool has(std::string_view word) const { return words_.contains(lower_case(word)); }

  /// With "allocate" in the list, this is also true for "allocated" and "allocation".
  [[nodiscard]] bool has_stem_of(std::string_view word) const {
    constexpr std::size_t min_stem_length = 3;
    const auto lower = lower_case(word);
    return has(lower) || std::ranges::any_of(split(endings), [&](std::string_view ending) {
             if (lower.size() < min_stem_length + ending.size() || !lower.ends_with(ending)) {
               return false;
             }
             const auto stem = lower.substr(0, lower.size() - ending.size());
             const bool had_y = stem.ends_with('i');  // "entries", "applied"
             return has(stem) || has(stem + 'e') ||
                    (had_y && has(stem.substr(0, stem.size() - 1) + 'y'));
           });
  }

 private:
  std::set<std::string_view> words_;
};

/// "coco", "resnet50" or "yolo11n".
bool is_product(std::string_view word) {
  constexpr std::size_t max_version_length = 3;
  static const WordSet words(products);
  const auto name = word.substr(0, word.find_first_of("0123456789"));
  return words.has(name) && word.size() <= name.size() + max_version_length;
}

}  // namespace

bool is_common_word(std::string_view word) {
  static const WordSet words(common_words);
  return words.has_stem_of(word) || is_unit(word) || is_quantity(word) || is_product(word);
}

bool is_quantity(std::string_view word) {
  static const WordSet words(quantities);
  return words.has_stem_of(word);
}

bool is_unit(std::string_view word) {
  static const WordSet words(units);
  return words.has(word);
}

bool is_file_extension(std::string_view word) {
  static const WordSet words(file_extensions);
  return words.has(word);
}

bool names_a_setting(std::string_view name) {
  static const WordSet settings(
      "arch architecture backbone dataset dtype model optim optimizer precision scheduler "
      "strategy");
  static const WordSet qualifiers("id name or path type");
  auto words = split(name, "-_.");
  while (!words.empty() && qualifiers.has(words.back())) words.pop_back();
  return name == "-m" || (!words.empty() && settings.has(words.back()));
}

bool names_a_secret(std::string_view name) {
  static const auto suffixes = split(
      "accesskey accountkey apikey authorization bearer cookie credential credentials passcode "
      "passphrase passwd password privatekey secret secretkey signature token webhook");
  static const WordSet last_words("auth key otp pass pat pin pw pwd sig");
  static const WordSet key_qualifiers("access api private");
  static const WordSet tokenizer_tokens("bos cls eos mask pad placeholder sep unk");
  const auto lower = lower_case(name);
  std::string_view previous;
  for (const auto word : split(lower, "-_.")) {
    const auto ends_word = [&](std::string_view suffix) { return word.ends_with(suffix); };
    if (std::ranges::any_of(suffixes, ends_word) && !tokenizer_tokens.has(previous)) return true;
    if (word.starts_with("key") && key_qualifiers.has(previous)) return true;
    previous = word;
  }
  return last_words.has(previous);
}

}  // namespace lowtide::vocabulary
