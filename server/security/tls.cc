// gRPC's file watcher would take up a certificate whose key has not yet arrived, and then fail
// every handshake. So it watches copies in memory, which change only when the files have been
// checked.
#include "server/security/tls.h"

#include <fcntl.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/security/tls_certificate_provider.h>
#include <grpcpp/security/tls_credentials_options.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "models/base/mutex.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "server/security/watched_files.h"

namespace understory {
namespace {

// Null unless the text starts with such an object, and one that needs no password.
template <typename T, typename Read>
std::unique_ptr<T, void (*)(T*)> ReadPem(const std::string& text, Read read, void (*free)(T*)) {
  const std::unique_ptr<BIO, int (*)(BIO*)> input(BIO_new_mem_buf(text.data(), text.size()),
                                                  BIO_free);
  const auto no_password = [](char*, int, int, void*) { return 0; };
  return {read(input.get(), nullptr, no_password, nullptr), free};
}

absl::Status Check(const TlsFiles& files, const std::vector<std::string>& contents) {
  const auto certificate = ReadPem(contents[0], PEM_read_bio_X509, X509_free);
  const auto key = ReadPem(contents[1], PEM_read_bio_PrivateKey, EVP_PKEY_free);
  const auto refuse = [](const std::filesystem::path& path, std::string_view why) {
    ERR_clear_error();
    return Invalid(Printable(path.string()), ": ", why);
  };
  if (certificate == nullptr) return refuse(files.certificate, "it holds no certificate in PEM");
  if (key == nullptr) return refuse(files.key, "it holds no unencrypted private key in PEM");
  if (X509_check_private_key(certificate.get(), key.get()) != 1) {
    return refuse(files.key, "it is not the certificate's key");
  }
  if (contents.size() > 2 && ReadPem(contents[2], PEM_read_bio_X509, X509_free) == nullptr) {
    return refuse(files.client_ca, "it holds no certificate in PEM");
  }
  return absl::OkStatus();
}

// A file that is on no disk, and whose contents are replaced in one step.
class MemoryFile {
 public:
  MemoryFile() = default;
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() {
    if (file_ >= 0) close(file_);
  }

  // Empty until it has contents.
  std::string path() const { return file_ < 0 ? "" : absl::StrCat("/proc/self/fd/", file_); }

  absl::Status Replace(const std::string& contents) {
    MemoryFile next;
    next.file_ = memfd_create("tls", MFD_CLOEXEC);
    if (next.file_ < 0 ||
        write(next.file_, contents.data(), contents.size()) != std::ssize(contents) ||
        (file_ >= 0 && dup3(next.file_, file_, O_CLOEXEC) < 0)) {
      return absl::ErrnoToStatus(errno, "cannot hold the certificates in memory");
    }
    if (file_ < 0) std::swap(file_, next.file_);
    return absl::OkStatus();
  }

 private:
  int file_ = -1;
};

class Rotation {
 public:
  Rotation(const TlsFiles& files, Log log)
      : files_(
            "certificates",
            files.client_ca.empty() ? std::vector{files.certificate, files.key}
                                    : std::vector{files.certificate, files.key, files.client_ca},
            [this, files](const std::vector<std::string>& contents) {
              RETURN_IF_ERROR(Check(files, contents));
              for (size_t i = 0; i < contents.size(); ++i) {
                RETURN_IF_ERROR(copies_[i].Replace(contents[i]));
              }
              return RenewContext();
            },
            std::move(log)) {}

  absl::StatusOr<grpc::ServerCredentials*> Open() {
    namespace tls = grpc::experimental;
    RETURN_IF_ERROR(files_.Open());
    const auto provider = std::make_shared<tls::FileWatcherCertificateProvider>(
        copies_[1].path(), copies_[0].path(), copies_[2].path(), 1);
    RETURN_IF_ERROR(At(provider->ValidateCredentials(), "the certificates"));
    tls::TlsServerCredentialsOptions options(provider);
    options.watch_identity_key_cert_pairs();
    if (!copies_[2].path().empty()) {
      options.watch_root_certs();
      options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
    }
    credentials_ = tls::TlsServerCredentials(options);
    return credentials_.get();
  }

  std::shared_ptr<SSL_CTX> context() const {
    const MutexLock lock(mutex_);
    return context_;
  }

 private:
  absl::Status RenewContext() {
    const std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
    SSL_CTX* made = context.get();
    SSL_CTX_set_min_proto_version(made, TLS1_2_VERSION);
    // No session is resumed, so every client is checked against the current authority.
    SSL_CTX_set_session_cache_mode(made, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_options(made, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_num_tickets(made, 0);
    const std::string authority = copies_[2].path();
    if (!authority.empty()) {
      SSL_CTX_set_verify(made, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
    }
    if (SSL_CTX_use_certificate_chain_file(made, copies_[0].path().c_str()) != 1 ||
        SSL_CTX_use_PrivateKey_file(made, copies_[1].path().c_str(), SSL_FILETYPE_PEM) != 1 ||
        (!authority.empty() && SSL_CTX_load_verify_file(made, authority.c_str()) != 1)) {
      return Invalid("OpenSSL refuses them: ",
                     absl::NullSafeStringView(ERR_reason_error_string(ERR_get_error())));
    }
    const MutexLock lock(mutex_);
    context_ = context;
    return absl::OkStatus();
  }

  mutable Mutex mutex_;
  std::shared_ptr<SSL_CTX> context_ ABSL_GUARDED_BY(mutex_);
  MemoryFile copies_[3];  // The certificate, its key, and the clients' authority.
  WatchedFiles files_;
  std::shared_ptr<grpc::ServerCredentials> credentials_;
};

}  // namespace

absl::StatusOr<Tls> OpenTls(const TlsFiles& files, Log log) {
  const auto rotation = std::make_shared<Rotation>(files, std::move(log));
  ASSIGN_OR_RETURN(grpc::ServerCredentials* const credentials, rotation->Open());
  return Tls{{rotation, credentials}, [rotation] { return rotation->context(); }};
}

}  // namespace understory
