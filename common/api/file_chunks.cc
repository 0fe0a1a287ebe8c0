#include "common/api/file_chunks.h"

#include <openssl/evp.h>
#include <zstd.h>

namespace npud {

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr);
}

void Sha256::Add(std::string_view bytes) {
  EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
}

std::string Sha256::Finish() {
  std::string digest(32, '\0');
  EVP_DigestFinal_ex(context_.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  return digest;
}

std::string ChunkCodec::Pack(std::string_view bytes) {
  constexpr int kFastLevel = 1;  // The daemon shares its host with the job.
  if (!packer_) packer_.reset(ZSTD_createCCtx(), ZSTD_freeCCtx);
  std::string frame(ZSTD_compressBound(bytes.size()), '\0');
  const size_t size = ZSTD_compressCCtx(packer_.get(), frame.data(), frame.size(), bytes.data(),
                                        bytes.size(), kFastLevel);
  frame.resize(ZSTD_isError(size) != 0 ? 0 : size);
  return frame;
}

std::optional<std::string> ChunkCodec::Unpack(std::string_view frame) {
  if (frame.empty()) return "";
  const auto announced = ZSTD_getFrameContentSize(frame.data(), frame.size());
  if (announced > kChunkLimit) return std::nullopt;
  if (!unpacker_) unpacker_.reset(ZSTD_createDCtx(), ZSTD_freeDCtx);
  std::string bytes(announced, '\0');
  const size_t size =
      ZSTD_decompressDCtx(unpacker_.get(), bytes.data(), bytes.size(), frame.data(), frame.size());
  return size == announced ? std::optional(std::move(bytes)) : std::nullopt;
}

}  // namespace npud
