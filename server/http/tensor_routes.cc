// The Open Inference Protocol over HTTP, with Triton's extensions for binary tensors, repositories,
// configurations and statistics. Each route calls the gRPC method of the same meaning.
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "client/files/data_text.h"
#include "inference/service.pb.h"
#include "models/base/status.h"
#include "models/batch/bytes.h"
#include "models/batch/cells.h"
#include "server/http/errors.h"
#include "server/http/route.h"

namespace understory::http {
namespace {

namespace in = inference;
using Message = google::protobuf::Message;

constexpr std::string_view kJsonLength = "Inference-Header-Content-Length";

// Appends one element to a tensor's raw form, or returns false if it is not of that type.
template <typename T>
bool AppendElement(const Json& json, std::string& raw) {
  if constexpr (std::is_same_v<T, std::string>) {
    const std::string_view text = json.IsString() ? TextOf(json) : "";
    AppendBytes<uint32_t>(text.size(), raw);
    raw += text;
    return json.IsString() || json.IsNull() || (json.IsDouble() && std::isnan(json.GetDouble()));
  } else if constexpr (std::is_floating_point_v<T>) {
    // An integer too long for 64 bits arrives as text.
    const std::optional<double> value = json.IsNumber()   ? json.GetDouble()
                                        : json.IsNull()   ? NAN
                                        : json.IsString() ? ParseDouble(TextOf(json))
                                                          : std::nullopt;
    if (value) AppendBytes<T>(sizeof(T) == 4 ? RoundToFloat32(*value) : *value, raw);
    return value.has_value();
  } else if constexpr (std::is_same_v<T, bool>) {
    raw += static_cast<char>(json.IsTrue() || json == 1);
    return json.IsBool() || json == 0 || json == 1;
  } else {
    const auto append = [&](auto whole) {
      AppendBytes(static_cast<T>(whole), raw);
      return std::in_range<T>(whole);
    };
    if (json.IsUint64()) return append(json.GetUint64());
    if (json.IsInt64()) return append(json.GetInt64());
    const bool is_whole = json.IsDouble() && std::abs(json.GetDouble()) < 0x1p53 &&
                          std::trunc(json.GetDouble()) == json.GetDouble();
    return is_whole && append(static_cast<int64_t>(json.GetDouble()));
  }
}

using Append = bool (*)(const Json&, std::string&);
constexpr std::pair<std::string_view, Append> kDatatypes[] = {
    {"FP32", AppendElement<float>},      {"FP64", AppendElement<double>},
    {"BOOL", AppendElement<bool>},       {"INT8", AppendElement<int8_t>},
    {"INT16", AppendElement<int16_t>},   {"INT32", AppendElement<int32_t>},
    {"INT64", AppendElement<int64_t>},   {"UINT8", AppendElement<uint8_t>},
    {"UINT16", AppendElement<uint16_t>}, {"UINT32", AppendElement<uint32_t>},
    {"UINT64", AppendElement<uint64_t>}, {"BYTES", AppendElement<std::string>}};

// The data is flat, or nested as the shape says. `axis` counts the lists that are already open.
absl::Status AppendData(const Json& data, const in::ModelInferRequest::InferInputTensor& input,
                        int axis, Append append, std::string& raw) {
  if (!data.IsArray()) return Invalid("its data must be a list");
  const bool nests = !data.Empty() && data[0].IsArray();
  if ((nests || axis > 0) && (axis >= input.shape_size() || input.shape(axis) != data.Size())) {
    return Invalid("its data is not nested as its shape says");
  }
  for (const Json& item : data.GetArray()) {
    if (nests) RETURN_IF_ERROR(AppendData(item, input, axis + 1, append, raw));
    if (!nests && !append(item, raw)) {
      return Invalid("its data holds a value that is no ", Printable(input.datatype()));
    }
  }
  return absl::OkStatus();
}

absl::Status TakeRaw(const Json& json, const in::ModelInferRequest::InferInputTensor& input,
                     std::string_view& binary, std::string& raw) {
  const Json* data = MemberOf(json, "data");
  const auto size = input.parameters().find("binary_data_size");
  if ((data != nullptr) == (size != input.parameters().end())) {
    return Invalid("it needs either data or the parameter binary_data_size");
  }
  if (data == nullptr) {
    const int64_t bytes = size->second.int64_param();
    if (bytes < 0 || bytes > std::ssize(binary)) {
      return Invalid("its binary_data_size is ", bytes, ", but the body has ", binary.size(),
                     " more bytes");
    }
    raw = binary.substr(0, bytes);
    binary.remove_prefix(bytes);
    return absl::OkStatus();
  }
  const auto* type =
      std::ranges::find(kDatatypes, input.datatype(), &std::pair<std::string_view, Append>::first);
  // The call names the types that it takes.
  return type == std::end(kDatatypes) ? absl::OkStatus()
                                      : AppendData(*data, input, 0, type->second, raw);
}

// A request's or an output's parameter, or `otherwise` if it is not a boolean.
bool Flag(const Json& holder, std::string_view name, bool otherwise) {
  const Json* parameters = MemberOf(holder, "parameters");
  const Json* flag = parameters != nullptr ? MemberOf(*parameters, name) : nullptr;
  return flag != nullptr && flag->IsBool() ? flag->GetBool() : otherwise;
}

// `binary` has a flag for each output that was named, and last the request's own.
Reply WriteTensors(const in::ModelInferResponse& answer, const std::vector<bool>& binary) {
  Reply reply;
  std::string& out = reply.body;
  std::map<std::string, std::string> parameters;
  for (const auto& [name, value] : answer.parameters()) {
    parameters[JsonString(name)] = value.has_string_param()  ? JsonString(value.string_param())
                                   : value.has_int64_param() ? absl::StrCat(value.int64_param())
                                   : value.bool_param()      ? "true"
                                                             : "false";
  }
  absl::StrAppend(&out, R"({"model_name":)", JsonString(answer.model_name()),
                  R"(,"model_version":)", JsonString(answer.model_version()), R"(,"id":)",
                  JsonString(answer.id()), R"(,"parameters":{)",
                  absl::StrJoin(parameters, ",", absl::PairFormatter(":")), R"(},"outputs":[)");
  std::vector<std::string_view> after;
  for (int i = 0; const auto& output : answer.outputs()) {
    const std::string& raw = answer.raw_output_contents(i);
    absl::StrAppend(&out, i > 0 ? "," : "", R"({"name":")", output.name(),
                    R"(","datatype":"FP32","shape":[)", absl::StrJoin(output.shape(), ","), "],");
    if (binary[std::min<size_t>(i++, binary.size() - 1)]) {
      absl::StrAppend(&out, R"("parameters":{"binary_data_size":)", raw.size(), "}}");
      after.emplace_back(raw);
      continue;
    }
    AppendJsonList(View<float>(raw), 1, out += R"("data":)");
    out += '}';
  }
  out += "]}\n";
  if (after.empty()) return reply;
  reply.type = "application/octet-stream";
  reply.headers.emplace_back(kJsonLength, absl::StrCat(out.size()));
  for (const std::string_view raw : after) out += raw;
  return reply;
}

absl::StatusOr<Translation> Infer(Incoming& incoming) {
  const std::string_view body = incoming.request.body;
  const std::string* stated = incoming.request.Find("inference-header-content-length");
  size_t length = body.size();
  if (stated != nullptr &&
      (!absl::SimpleAtoi(*stated, &length) || length == 0 || length > body.size())) {
    return Invalid(kJsonLength, " must be the length of the JSON, from 1 to the body's ",
                   body.size());
  }
  const int64_t values = std::ranges::count(body.substr(0, length), ',') + 1;
  ASSIGN_OR_RETURN(const Json* json, incoming.ParseJson(length));
  const bool usual = Flag(*json, "binary_data_output", false);
  std::vector<bool> binary;
  if (const Json* outputs = MemberOf(*json, "outputs"); outputs != nullptr && outputs->IsArray()) {
    for (const Json& output : outputs->GetArray()) {
      binary.push_back(Flag(output, "binary_data", usual));
    }
  }
  binary.push_back(usual);
  const auto fill = [json, rest = body.substr(length), &parts = incoming.parts](
                        Message& message, Call::MayGrow may_grow) mutable {
    constexpr std::string_view kSkipped[] = {"data", "parameters"};
    auto& request = static_cast<in::ModelInferRequest&>(message);
    RETURN_IF_ERROR(ReadMessage(*json, request, may_grow, kSkipped));
    request.set_model_name(parts[0]);
    request.set_model_version(parts.size() > 1 ? parts[1] : "");
    request.clear_raw_input_contents();
    for (int i = 0; const auto& input : request.inputs()) {
      RETURN_IF_ERROR(At(TakeRaw((*MemberOf(*json, "inputs"))[i++], input, rest,
                                 *request.add_raw_input_contents()),
                         "input ", Quote(input.name())));
    }
    return rest.empty() ? absl::OkStatus()
                        : Invalid("the body has ", rest.size(),
                                  " bytes that no input's binary_data_size covers");
  };
  const auto write = [binary](const Message& reply) {
    return WriteTensors(static_cast<const in::ModelInferResponse&>(reply), binary);
  };
  return Translation{.fill = fill, .write = write, .bytes = std::ssize(body) + 8 * values};
}

// A route whose path gives its request's name and version. `write` takes the typed reply.
template <typename Answer, typename Write>
auto AdminTranslation(Write write) {
  return [write](Incoming& incoming) -> absl::StatusOr<Translation> {
    ASSIGN_OR_RETURN(const Json* json, incoming.ParseJson());
    const auto fill = [json, &parts = incoming.parts](Message& message, Call::MayGrow may_grow) {
      // Unloading has no dependants to take with it.
      if (dynamic_cast<in::RepositoryModelUnloadRequest*>(&message) == nullptr) {
        RETURN_IF_ERROR(ReadMessage(*json, message, may_grow));
      }
      const google::protobuf::Descriptor& type = *message.GetDescriptor();
      for (size_t i = 0; i < parts.size(); ++i) {
        const auto* field = type.FindFieldByName(i == 0 ? "name" : "version");
        message.GetReflection()->SetString(
            &message, field != nullptr ? field : type.FindFieldByName("model_name"), parts[i]);
      }
      return absl::OkStatus();
    };
    return Translation{.fill = fill,
                       .write = [write, parts = incoming.parts](const Message& reply) {
                         return write(static_cast<const Answer&>(reply), parts);
                       }};
  };
}

Reply PlainJsonReply(const Message& message) {
  return {.body = WriteMessage(message, Dialect::kPlain) + "\n"};
}

// The protocol's clients look at the status alone.
Reply HealthReply(bool is_healthy, std::string_view members) {
  return {is_healthy ? 200 : 503, absl::StrCat("{", members, is_healthy ? "true" : "false", "}\n")};
}

}  // namespace

void AddTensorRoutes(const Offer& offer, Routes& routes) {
  const auto add = [&](const char* verb, const std::string& path, std::string_view method,
                       auto translate) {
    routes.push_back({verb, "/v2" + path, &offer.MethodNamed(method), translate});
  };
  const auto whole =
      AdminTranslation<Message>([](const Message& reply, auto&) { return PlainJsonReply(reply); });
  add("GET", "", "ServerMetadata",
      AdminTranslation<in::ServerMetadataResponse>([](auto reply, auto&) {
        reply.add_extensions("binary_tensor_data");
        return PlainJsonReply(reply);
      }));
  add("GET", "/health/live", "ServerLive",
      AdminTranslation<in::ServerLiveResponse>(
          [](auto& reply, auto&) { return HealthReply(reply.live(), R"("live":)"); }));
  add("GET", "/health/ready", "ServerReady",
      AdminTranslation<in::ServerReadyResponse>([](auto& reply, auto&) {
        return HealthReply(reply.ready(),
                           reply.ready() ? R"("live":true,"ready":)" : R"("live":false,"ready":)");
      }));
  add("GET", "/models/stats", "ModelStatistics", whole);
  for (const std::string model : {"/models/*", "/models/*/versions/*"}) {
    add("POST", model + "/infer", "ModelInfer", Infer);
    add("GET", model, "ModelMetadata", whole);
    add("GET", model + "/stats", "ModelStatistics", whole);
    add("GET", model + "/config", "ModelConfig",
        AdminTranslation<in::ModelConfigResponse>(
            [](auto& reply, auto&) { return PlainJsonReply(reply.config()); }));
    routes.push_back({.verb = "GET", .path = "/v2" + model + "/ready", .answer = AnswerModelReady});
  }
  routes.push_back({.verb = "GET", .path = "/v2/models", .answer = AnswerModelNames});
  add("POST", "/repository/index", "RepositoryIndex",
      AdminTranslation<in::RepositoryIndexResponse>([](auto& reply, auto&) {
        const auto append = [](std::string* out, const Message& model) {
          *out += WriteMessage(model, Dialect::kPlain);
        };
        return Reply{.body = absl::StrCat("[", absl::StrJoin(reply.models(), ",", append), "]\n")};
      }));
  add("POST", "/repository/models/*/load", "RepositoryModelLoad", whole);
  add("POST", "/repository/models/*/unload", "RepositoryModelUnload", whole);
}

}  // namespace understory::http
