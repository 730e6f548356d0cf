// CuPy's headers mention half precision everywhere. This lets them compile.
#pragma once

struct __half_raw { unsigned short x; };

struct __half {
    _Float16 value;
    __half() = default;
    __half(float number) : value(number) {}
    __half(__half_raw raw) : value(standin::same_bits<_Float16>(raw)) {}
    operator float() const { return value; }
    operator __half_raw() const { return standin::same_bits<__half_raw>(value); }
};
using half = __half;

inline __half __float2half(float number) { return number; }
inline __half __float2half_rn(float number) { return number; }
inline float __half2float(__half number) { return number; }
inline bool __hisnan(__half number) { return isnan(float(number)); }
inline int __hisinf(__half number) { return isinf(float(number)); }
inline unsigned short __half_as_ushort(__half number) { return __half_raw(number).x; }
inline __half __ushort_as_half(unsigned short bits) { return __half_raw{bits}; }
