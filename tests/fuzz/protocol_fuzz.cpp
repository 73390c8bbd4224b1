// Any bytes on the socket give a message or an Error, however they are split into reads, and
// whatever is understood survives being sent on.
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "lease/protocol.hpp"

namespace {

using namespace hugeslab;
using namespace hugeslab::lease;

void require(bool holds) {
  if (!holds) std::abort();
}

std::vector<Message> receive(std::string_view bytes, size_t read_size) {
  std::vector<Message> messages;
  std::string input;
  try {
    for (size_t at = 0; at < bytes.size(); at += read_size) {
      input += bytes.substr(at, read_size);
      while (auto message = decode(input)) messages.push_back(std::move(*message));
    }
  } catch (const Error& error) {
    require(error.code() == EPROTO);
  }
  return messages;
}

Message sent(const Message& message) {
  std::string text = encode(message);
  const auto received = decode(text);
  if (!received || !text.empty()) std::abort();
  return *received;
}

template <class Value>
void check_reader(const Message& message, Value (*read)(const Message&),
                  Message (*write)(const Value&)) {
  Message understood;
  try {
    understood = write(read(message));
  } catch (const Error&) {
    return;
  }
  require(write(read(sent(understood))) == understood);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  const std::vector<Message> messages = receive(bytes, size);
  require(messages == receive(bytes, 7));
  for (const Message& message : messages) {
    require(sent(message) == message);
    check_reader(message, read_request, request);
    check_reader(message, read_share_request, share_request);
    check_reader(message, read_grant, grant);
    check_reader(message, read_refusal, refusal);
    check_reader(message, read_report, report);
  }
  return 0;
}
