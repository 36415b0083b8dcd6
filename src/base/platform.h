// What code outside posix/ and windows/ needs to know of the operating system.
#pragma once

namespace ruddle {

#ifdef _WIN32
inline constexpr bool kOnWindows = true;
using NativeHandle = void*;
#else
inline constexpr bool kOnWindows = false;
using NativeHandle = int;
#endif

// Elsewhere a restarted server needs SO_REUSEADDR to take its port back while old connections linger. Windows
// allows that anyway, and there the option would let two servers share a port.
inline constexpr bool kListenersReuseAddress = !kOnWindows;

}  // namespace ruddle
