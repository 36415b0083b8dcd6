#include "text/grammar/string_formats.h"

#include <map>

namespace ruddle::grammar {
namespace {

std::string ipv6_pattern() {
  const std::string group = "[0-9a-fA-F]{1,4}";
  const auto groups = [&](int least, int most) {
    return fmt::format("{0}(:{0}){{{1},{2}}}", group, least - 1, most - 1);
  };
  std::string pattern = groups(8, 8);
  for (int before = 0; before < 8; ++before) {
    pattern += "|" + (before > 0 ? groups(before, before) : "") +
               "::" + (before < 7 ? "(" + groups(1, 7 - before) + ")?" : "");
  }
  return pattern;
}

std::map<std::string_view, StringFormat> make_formats() {
  const std::string date =
      R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))"
      R"(|([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29))";
  const std::string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string hours = R"(T(\d{1,9}H(\d{1,9}M(\d{1,9}S)?)?|\d{1,9}M(\d{1,9}S)?|\d{1,9}S))";
  const std::string duration = R"(P((\d{1,9}Y(\d{1,9}M(\d{1,9}D)?)?|\d{1,9}M(\d{1,9}D)?|\d{1,9}D)()" + hours +
                               ")?|" + hours + R"(|\d{1,9}W))";
  const std::string label = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?";
  const std::string word = "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+", part = "[a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*";
  const std::string email = word + "(\\." + word + ")*@" + part + "(\\." + part + ")+";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";

  const std::string plain = "([a-zA-Z0-9._~!$&'()*+,;=-]|%[0-9a-fA-F]{2})", any = "(" + plain + "|[:@])";
  const std::string segments = "(/" + any + "*)*", tail = "(\\?(" + any + "|[/?])*)?(#(" + any + "|[/?])*)?";
  const std::string authority = "//((" + plain + "|:)*@)?" + plain + "*(:\\d{1,5})?" + segments;
  const std::string uri = "[a-zA-Z][a-zA-Z0-9+.-]*:(" + authority + "|/?" + any + "+" + segments + ")" + tail;
  const std::string reference = uri + "|(" + authority + "|/(" + any + "+" + segments + ")?|(" + plain +
                                "|@)+" + segments + ")?" + tail;

  std::map<std::string_view, StringFormat> formats = {
      {"date", {date}},
      {"time", {time}},
      {"date-time", {date + "T" + time}},
      {"duration", {duration}},
      {"email", {email}},
      {"hostname", {label + "(\\." + label + ")*", 253}},
      {"ipv4", {octet + "(\\." + octet + "){3}"}},
      {"ipv6", {ipv6_pattern()}},
      {"uuid", {"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"}},
      {"uri", {uri}},
      {"uri-reference", {reference}},
      {"json-pointer", {"(/([^~/]|~[01])*)*"}},
      {"byte", {"([a-zA-Z0-9+/]{4})*([a-zA-Z0-9+/]{2}==|[a-zA-Z0-9+/]{3}=)?"}},
  };
  for (auto& [name, format] : formats) format.pattern = "^(" + format.pattern + ")$";
  for (const auto& [alias, name] : {std::pair("url", "uri"),
                                    {"iri", "uri"},
                                    {"iri-reference", "uri-reference"},
                                    {"idn-email", "email"}}) {
    formats[alias] = formats.at(name);
  }
  for (const std::string_view hint : {"binary", "directory-path", "file-path", "password", "path"})
    formats[hint] = {};
  return formats;
}

}  // namespace

std::optional<StringFormat> find_string_format(std::string_view name) {
  static const std::map<std::string_view, StringFormat> kFormats = make_formats();
  const auto found = kFormats.find(name);
  return found == kFormats.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace ruddle::grammar
