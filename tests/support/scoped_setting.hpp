#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace draftgraph::test {

// Gives an environment variable a value, or with null none, until the end of the scope.
class ScopedSetting {
 public:
  ScopedSetting(const char* name, const char* value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    set(value);
  }
  ~ScopedSetting() { set(old_ ? old_->c_str() : nullptr); }
  ScopedSetting(const ScopedSetting&) = delete;
  ScopedSetting& operator=(const ScopedSetting&) = delete;

 private:
  void set(const char* value) const {
    value != nullptr ? setenv(name_, value, 1) : unsetenv(name_);
  }

  const char* name_;
  std::optional<std::string> old_;
};

}  // namespace draftgraph::test
