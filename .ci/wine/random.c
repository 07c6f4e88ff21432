// Rust's standard library imports this function from bcryptprimitives.dll, which Wine 8 lacks.

unsigned char SystemFunction036(void *data, unsigned long size); // RtlGenRandom

__declspec(dllexport) int ProcessPrng(void *data, unsigned long long size) {
    return SystemFunction036(data, size);
}
