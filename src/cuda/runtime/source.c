#include "cuda/runtime/source.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

void fal_source_print(Source *source, const char *format, ...)
{
    if (source->length >= sizeof source->prelude)
        return;
    va_list arguments;
    va_start(arguments, format);
    source->length += (size_t)vsnprintf(source->prelude + source->length,
                                        sizeof source->prelude - source->length, format, arguments);
    va_end(arguments);
}

void fal_source_define(Source *source, const char *name, int64_t value)
{
    fal_source_print(source, "constexpr int %s = %" PRId64 ";\n", name, value);
}

void fal_source_define_all(Source *source, const Constant *constants, int count)
{
    for (int i = 0; i < count; i++)
        fal_source_define(source, constants[i].name, constants[i].value);
}

void fal_source_define_list(Source *source, const char *name, const int *values, int count)
{
    fal_source_print(source, "__device__ constexpr int %s(int i) { return", name);
    for (int i = 0; i < count - 1; i++)
        fal_source_print(source, " i == %d ? %d :", i, values[i]);
    fal_source_print(source, " %d; }\n", values[count - 1]);
}

void fal_source_define_cluster(Source *source, int blocks)
{
    fal_source_print(source,
                     blocks > 1 ? "#define CLUSTER_DIMS __cluster_dims__(%d, 1, 1)\n"
                                : "#define CLUSTER_DIMS\n",
                     blocks);
}

/* The instruction names each of its accumulators, and no template can spell such a list. */
void fal_source_define_wgmma(Source *source, int n)
{
    enum { OTHER_OPERANDS = 6 };
    const int count = n / 2;
    fal_source_define(source, "WGMMA_N", n);
    fal_source_print(source, "#define WGMMA_SHAPE \"m64n%d\"\n#define WGMMA_SUMS \"{", n);
    for (int i = 0; i < count; i++)
        fal_source_print(source, "%s%%%d", i ? "," : "", i);
    fal_source_print(source, "}\"\n#define WGMMA_BIND(d) ");
    for (int i = 0; i < count; i++)
        fal_source_print(source, "%s\"+f\"(d[%d])", i ? "," : "", i);
    fal_source_print(source, "\n");
    for (int i = 0; i < OTHER_OPERANDS; i++)
        fal_source_print(source, "#define WGMMA_IN%d \"%%%d\"\n", i, count + i);
}
