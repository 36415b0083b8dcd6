#pragma once

namespace ruddle {

// Elsewhere a restarted server needs SO_REUSEADDR to take its port back while old connections linger. Windows
// allows that anyway, and there the option would let two servers share a port.
#ifdef _WIN32
inline constexpr bool kListenersReuseAddress = false;
#else
inline constexpr bool kListenersReuseAddress = true;
#endif

}  // namespace ruddle
