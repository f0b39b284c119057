// Prints the seconds that one thread takes to turn a rows file into batches for a model.
//
//   time_reading MODEL ROWS

#include <chrono>
#include <iostream>

#include "client/files/row_files.h"
#include "kernels/cpu/cpu.h"
#include "models/base/status.h"
#include "server/model/served_model.h"

namespace understory {
namespace {

absl::Status Run(const std::string& path, const std::string& rows) {
  ASSIGN_OR_RETURN(Bundle bundle, ReadBundle(path));
  Devices devices({.cpu = cpu::OpenDevice()});
  ASSIGN_OR_RETURN(const auto model, ServedModel::Load(std::move(bundle), path, {}, {devices}));
  const auto start = std::chrono::steady_clock::now();
  RowFiles files({rows}, model->description(), {},
                 [](const std::string& note) { std::cerr << note << '\n'; });
  v1::Batch batch;
  for (bool more = true; more;) {
    ASSIGN_OR_RETURN(more, files.Next(batch));
  }
  std::cout << std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count()
            << '\n';
  return absl::OkStatus();
}

}  // namespace
}  // namespace understory

int main(int argc, char** argv) {
  const absl::Status status = argc == 3 ? understory::Run(argv[1], argv[2])
                                        : understory::Invalid("usage: time_reading MODEL ROWS");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
