#pragma once
#include <cfenv>

#if defined(__SSE2__)
#include <xmmintrin.h>
#endif

namespace fprev {

// While alive, this thread rounds to nearest and keeps subnormals, whatever another library has set.
class DefaultEnvironment {
 public:
  DefaultEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
#if defined(__SSE2__)
    _mm_setcsr(0x1F80);  // not every C library clears the flush bits
#endif
  }
  ~DefaultEnvironment() { std::fesetenv(&saved_); }
  DefaultEnvironment(const DefaultEnvironment&) = delete;
  DefaultEnvironment& operator=(const DefaultEnvironment&) = delete;

 private:
  std::fenv_t saved_;
};

// Starts as the default environment. A swap makes it this thread's, and keeps the one that the thread had.
class EnvironmentPutAside {
 public:
  EnvironmentPutAside() {
    const DefaultEnvironment environment;
    std::fegetenv(&kept_);
  }
  void swap() {
    const std::fenv_t next = kept_;
    std::fegetenv(&kept_);
    std::fesetenv(&next);
  }

 private:
  std::fenv_t kept_;
};

}  // namespace fprev
