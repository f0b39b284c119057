// Writes the OpenAPI document from the proto files' descriptors, with their comments.
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "google/protobuf/descriptor.pb.h"
#include "models/base/text.h"
#include "server/http/route.h"

// A FileDescriptorSet, which the build puts in the program.
extern const unsigned char kDescriptorSet[];
extern const int kDescriptorSetBytes;

namespace understory::http {
namespace {

constexpr char kDocument[] = R"({"openapi":"3.1.0",
"info":{"title":"Understory","version":%s,"description":"Predictions of tree ensembles, and their exact reasons."},
"security":[{},{"token":[]}],
"paths":{%s},
"components":{"securitySchemes":{"token":{"type":"http","scheme":"bearer"}},"schemas":{%s,
"Error":{"type":"object","required":["error","code"],"additionalProperties":false,"properties":{
"error":{"type":"string","description":"What is wrong, in words that may change."},
"code":{"type":"string","description":"gRPC's name for it, such as INVALID_ARGUMENT."},
"kind":{"type":"string","description":"If rows are at fault, how; see errors.proto."},
"row":{"type":"integer","description":"The row at fault, counted from 0."},
"column":{"type":"string","description":"The column at fault."}}}}}}
)";

constexpr char kOperation[] = R"(
"%s":{"%s":{"operationId":"%s","description":%s,%s%s"responses":{
"200":{"description":"The answer.","content":{"application/json":{"schema":{%s}}}},
"default":{"description":"An error. After 503, wait for Retry-After and try again.",
"content":{"application/json":{"schema":{"$ref":"#/components/schemas/Error"}}}}}}})";

constexpr char kModelInPath[] =
    R"("parameters":[{"name":"model","in":"path","required":true,)"
    R"("description":"Such as credit, credit:3 or credit:stable.","schema":{"type":"string"}}],)";

template <typename Described>
std::string CommentOn(const Described& described) {
  google::protobuf::SourceLocation location;
  described.GetSourceLocation(&location);
  absl::RemoveExtraAsciiWhitespace(&location.leading_comments);
  return JsonString(location.leading_comments);
}

// Each method returns the members of a schema, without its braces.
class Schemas {
 public:
  using Field = google::protobuf::FieldDescriptor;

  std::string Of(const google::protobuf::Descriptor& type) {
    if (type.full_name() == "google.protobuf.Struct") return R"("type":"object")";
    if (type.full_name() == "google.protobuf.Value") {
      return R"("type":["number","string","boolean","null"])";
    }
    const std::string name(absl::StripPrefix(type.full_name(), "understory.v1."));
    if (known_.try_emplace(name).second) {
      std::vector<std::string> fields;
      for (int i = 0; i < type.field_count(); ++i) {
        const Field& field = *type.field(i);
        fields.push_back(absl::StrFormat(R"("%s":{%s,"description":%s})", field.json_name(),
                                         Of(field), CommentOn(field)));
      }
      known_[name] = absl::StrFormat(
          "\n"
          R"("%s":{"type":"object","description":%s,"properties":{%s}})",
          name, CommentOn(type), absl::StrJoin(fields, ","));
    }
    return absl::StrFormat(R"("$ref":"#/components/schemas/%s")", name);
  }

  std::string All() const {
    return absl::StrJoin(known_, ",",
                         [](std::string* out, const auto& each) { *out += each.second; });
  }

 private:
  std::string Of(const Field& field) {
    if (field.is_map()) {
      return absl::StrFormat(R"("type":"object","additionalProperties":{%s})",
                             OfOne(*field.message_type()->map_value()));
    }
    return field.is_repeated() ? absl::StrFormat(R"("type":"array","items":{%s})", OfOne(field))
                               : OfOne(field);
  }

  std::string OfOne(const Field& field) {
    switch (field.cpp_type()) {
      case Field::CPPTYPE_MESSAGE:
        return Of(*field.message_type());
      case Field::CPPTYPE_ENUM: {
        std::string names;
        for (int i = 0; i < field.enum_type()->value_count(); ++i) {
          absl::StrAppend(&names, i > 0 ? "," : "",
                          JsonString(field.enum_type()->value(i)->name()));
        }
        return absl::StrFormat(R"("type":"string","enum":[%s])", names);
      }
      case Field::CPPTYPE_STRING:
        return field.type() == Field::TYPE_BYTES ? R"("type":"string","contentEncoding":"base64")"
                                                 : R"("type":"string")";
      case Field::CPPTYPE_BOOL:
        return R"("type":"boolean")";
      case Field::CPPTYPE_FLOAT:
      case Field::CPPTYPE_DOUBLE:
        return R"("anyOf":[{"type":"number"},{"enum":["NaN","Infinity","-Infinity"]}])";
      case Field::CPPTYPE_INT64:
      case Field::CPPTYPE_UINT64:
        return R"("type":["string","integer"],"format":"int64")";
      default:
        return R"("type":"integer")";
    }
  }

  std::map<std::string, std::string> known_;  // By name, each with its key.
};

}  // namespace

std::string DescribeOwnRoutes(const Routes& routes, std::string_view version) {
  google::protobuf::FileDescriptorSet files;
  static_cast<void>(files.ParseFromArray(kDescriptorSet, kDescriptorSetBytes));
  google::protobuf::DescriptorPool pool;
  std::map<std::string_view, const google::protobuf::MethodDescriptor*> methods;
  for (const auto& each : files.file()) {
    const google::protobuf::FileDescriptor& file = *pool.BuildFile(each);
    for (int i = 0; i < file.service_count(); ++i) {
      for (int j = 0; j < file.service(i)->method_count(); ++j) {
        methods[file.service(i)->method(j)->name()] = file.service(i)->method(j);
      }
    }
  }
  Schemas schemas;
  std::vector<std::string> paths;
  for (const Route& route : routes) {
    if (!route.path.starts_with("/understory/")) continue;
    const google::protobuf::MethodDescriptor& method = *methods.at(route.method->name);
    const std::string path = absl::StrReplaceAll(route.path, {{"*", "{model}"}});
    const bool has_twin = path.starts_with("/understory/v1:") &&
                          method.input_type()->FindFieldByName("model") != nullptr;
    const std::string body =
        route.verb == "GET"
            ? ""
            : absl::StrFormat(R"("requestBody":{"content":{"application/json":{"schema":{%s}}}},)",
                              schemas.Of(*method.input_type()));
    paths.push_back(absl::StrFormat(kOperation, path, absl::AsciiStrToLower(route.verb),
                                    absl::StrCat(method.name(), has_twin ? "ByBody" : ""),
                                    CommentOn(method), path != route.path ? kModelInPath : "", body,
                                    schemas.Of(*method.output_type())));
  }
  return absl::StrFormat(kDocument, JsonString(version), absl::StrJoin(paths, ","), schemas.All());
}

}  // namespace understory::http
