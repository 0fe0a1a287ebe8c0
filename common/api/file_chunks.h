// How a file travels in FileChunk messages.
#pragma once

#include <memory>
#include <optional>
#include <string>

struct evp_md_ctx_st;
struct ZSTD_CCtx_s;
struct ZSTD_DCtx_s;

namespace npud {

inline constexpr size_t kChunkLimit = 1 << 20;

class Sha256 {
 public:
  Sha256();
  void Add(std::string_view bytes);
  std::string Finish();  // 32 bytes.

 private:
  std::shared_ptr<evp_md_ctx_st> context_;
};

class ChunkCodec {
 public:
  std::string Pack(std::string_view bytes);
  // Nothing if the frame is damaged, or unpacks to more than kChunkLimit.
  std::optional<std::string> Unpack(std::string_view frame);

 private:
  std::shared_ptr<ZSTD_CCtx_s> packer_;
  std::shared_ptr<ZSTD_DCtx_s> unpacker_;
};

}  // namespace npud
