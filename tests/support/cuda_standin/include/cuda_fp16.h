// CuPy's headers mention half precision everywhere. This lets them compile, but computing with it
// fails the kernel: not every C++ compiler has a 16-bit float.
#pragma once

struct __half_raw { unsigned short x; };

struct __half {
    __half_raw raw;
    __half() = default;
    __half(float) { __trap(); }
    __half(__half_raw bits) : raw(bits) {}
    operator float() const { return __trap(), 0; }
    operator __half_raw() const { return raw; }
};
using half = __half;

inline __half __float2half(float number) { return number; }
inline __half __float2half_rn(float number) { return number; }
inline float __half2float(__half number) { return number; }
inline bool __hisnan(__half number) { return isnan(float(number)); }
inline int __hisinf(__half number) { return isinf(float(number)); }
inline unsigned short __half_as_ushort(__half number) { return number.raw.x; }
inline __half __ushort_as_half(unsigned short bits) { return __half_raw{bits}; }
