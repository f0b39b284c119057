// The flags of `understory serve`.
#include "client/cli/flags.h"
#include "models/base/text.h"

namespace understory::cli {
namespace {

constexpr int64_t kMostMebibytes = 1 << 24;

CLI::Option* AddAddress(CLI::App& app, const std::string& flag, std::string& text,
                        const std::string& help) {
  const auto check = [](const std::string& address) {
    const size_t colon = address.rfind(':');
    int port = -1;
    const bool valid = colon != std::string::npos && colon > 0 &&
                       CLI::detail::lexical_cast(address.substr(colon + 1), port) && port >= 0 &&
                       port <= 65535;
    return valid ? "" : "it must be HOST:PORT, such as 127.0.0.1:50051";
  };
  return app.add_option(flag, text, help)
      ->type_name("HOST:PORT")
      ->check(check)
      ->capture_default_str();
}

}  // namespace

std::vector<CLI::Option*> AddDevice(CLI::App& app, Command& command) {
  using enum DeviceChoice;
  return {
      AddChoice(app, "--device", {{"auto", kAuto}, {"cpu", kCpu}, {"cuda", kCuda}},
                command.serve.device, "Where to compute; auto takes the quicker for each batch"),
      AddNumber(app, "--threads", command.serve.threads, 1, 4096,
                "Compute threads; by default, the CPU quota"),
      AddNumber(app, "--gpu-min-rows", command.serve.gpu_min_rows, 1, 1e9,
                "The least batch that auto gives the GPU; by default it is measured")};
}

void AddServe(CLI::App& app, Command& command) {
  ServerOptions& flags = command.serve;
  app.option_defaults()->take_last();  // So a flag outranks its variable.
  app.footer(
      "Each flag can also be set in the environment, as UNDERSTORY_MAX_CALLS for --max-calls.");
  AddText(app, "--models", flags.models, "PATH",
          "A folder of NAME/VERSION/ bundles, or one bundle or model file")
      ->required();
  app.add_option("--name", flags.name,
                 "A single model's name; of several, the one that /invocations means")
      ->type_name("NAME")
      ->check([](const std::string& name) {
        return name.empty() || name != Printable(name) || name.find(':') != name.npos
                   ? "it must be printable, and have no colon"
                   : "";
      });
  AddNumber(app, "--poll", flags.poll_seconds, 0, kDay,
            "Seconds between looks at that folder; 0 for never");
  AddAddress(app, "--listen", flags.listen, "Where to serve gRPC");
  AddAddress(app, "--http", flags.http, "Where to serve HTTP and JSON; nowhere by default");
  AddAddress(app, "--metrics", flags.metrics, "Where to serve /metrics");
  AddAddress(app, "--health", flags.health, "Where to serve the health service alone, without TLS");
  AddDevice(app, command);
  AddNumber(app, "--linger", flags.linger_seconds, 0, kDay,
            "Seconds to go on serving after SIGTERM, unready");
  AddNumber(app, "--drain", flags.drain_seconds, 0, kDay,
            "Seconds after that for calls in flight to end");
  AddChoice<std::string>(app, "--log-format", {{"json", "json"}, {"text", "text"}},
                         command.log_format, "By default text on a terminal, and otherwise json");
  app.add_flag("--log-calls", flags.log_calls, "Log every call, and not only those that fail");
  AddNumber(app, "--watch-columns", flags.watch_columns, 0, 1000,
            "Columns of each model whose drift is in the metrics; 0 watches nothing");
  AddNumber(app, "--watch-series", flags.watch_series, 0, 1e7,
            "Series of drift in one scrape, for all models together");

  AddText(app, "--health-route", flags.health_route, "PATH",
          "One more HTTP path that tells whether it is ready");
  AddText(app, "--predict-route", flags.predict_route, "PATH",
          "One more HTTP path that takes instances");

  Heading(app, "The decision log");
  CLI::Option* decisions = AddText(app, "--decisions", flags.decisions, "DIR",
                                   "Record every row and answer here, before replying");
  AddNumber(app, "--decisions-file-mib", flags.decisions_file_mib, 1, kMostMebibytes,
            "The size at which a new file is begun")
      ->needs(decisions);
  AddNumber(app, "--decisions-days", flags.decisions_days, 1e-6, 1e6,
            "Delete its files after this many days; by default, never")
      ->needs(decisions);

  Heading(app, "Security");
  AddList(app, "--allow-hosts", flags.allow_hosts,
          "Names by which HTTP may reach it, besides localhost and addresses")
      ->take_all();
  AddList(app, "--allow-origins", flags.allow_origins,
          "Sites whose pages may call it, as https://example.com")
      ->take_all();
  CLI::Option* certificate =
      AddText(app, "--tls-cert", flags.tls_cert, "FILE", "Serve TLS with this certificate chain");
  certificate->needs(
      AddText(app, "--tls-key", flags.tls_key, "FILE", "That certificate's private key")
          ->needs(certificate));
  AddText(app, "--tls-client-ca", flags.tls_client_ca, "FILE",
          "Require client certificates that this signed")
      ->needs(certificate);
  AddText(app, "--tokens", flags.tokens, "FILE",
          "Require one of these bearer tokens, one on each line");
  AddText(app, "--admin-tokens", flags.admin_tokens, "FILE",
          "Require one of these tokens to load or unload a model");

  Heading(app, "Limits");
  AddNumber(app, "--memory-mib", flags.memory_mib, 1, kMostMebibytes,
            "All host memory; by default, the container's or the machine's");
  AddNumber(app, "--max-request-mib", flags.max_request_mib, 1, 2047,
            "The largest request; by default 64, if memory allows");
  AddNumber(app, "--max-connections", flags.max_connections, 1, 1e6,
            "The most connections open at once");
  AddNumber(app, "--max-calls", flags.max_calls, 1, 1e6,
            "The most calls open at once, streams included");
  AddNumber(app, "--max-queue-ms", flags.max_queue_ms, 1, 1e5,
            "Quick work that may wait for each thread");
  AddNumber(app, "--max-queue-mib", flags.max_queue_mib, 1, kMostMebibytes,
            "Requests and replies that may be held; by default, 1/32 of all");
  AddNumber(app, "--max-work-seconds", flags.max_work_seconds, 1e-6, kDay,
            "Estimated work in a unary call, or in one row of a stream");
  AddNumber(app, "--max-connection-age", flags.max_connection_age_seconds, 1, kDay,
            "Seconds after which a client is asked to reconnect");
  AddNumber(app, "--model-memory-mib", flags.model_memory_mib, 1, kMostMebibytes,
            "Host memory for models; by default, half of all");
  AddNumber(app, "--fit-memory-mib", flags.fit_memory_mib, 1, kMostMebibytes,
            "Host memory for fits; by default, about a tenth of all");
  AddNumber(app, "--gpu-memory-mib", flags.gpu_memory_mib, 1, kMostMebibytes,
            "GPU memory; by default, all of it");
  AddNumber(app, "--background-table-mib", flags.background_table_mib, 0, 16384,
            "Lookup tables for each background and grouping");
}

}  // namespace understory::cli
