#include "cuda/runtime/chip.h"

#include "base/integers.h"

/* The H100's clock, bandwidth and launch were measured. All else follows from data sheets, and the
 * other cards' launches are taken to be like the H100's. */
static const Chip typical_chips[] = {
    {75, 40, 64 << 10, 4 << 20, 1.35e9, 0.29e12, 4e-6, {64, 2, 1, 512}},          /* T4 */
    {80, 108, 163 << 10, 40 << 20, 1.2e9, 1.8e12, 4e-6, {64, 32, 64, 1024}},      /* A100 */
    {90, 132, 227 << 10, 50 << 20, 1.683e9, 3.02e12, 4e-6, {128, 64, 128, 2048}}, /* H100 */
    {100, 148, 227 << 10, 126 << 20, 1.67e9, 7.0e12, 4e-6, {128, 64, 64, 4096}},  /* B200 */
    {103, 160, 227 << 10, 126 << 20, 1.67e9, 7.0e12, 4e-6, {128, 2, 1, 4096}},    /* B300 */
    {89, 128, 99 << 10, 72 << 20, 2.14e9, 0.9e12, 4e-6, {128, 2, 1, 256}},        /* RTX 4090 */
};

const Chip *fal_typical_chip(int arch)
{
    const Chip *chip = typical_chips;
    while (chip < typical_chips + COUNT_OF(typical_chips) - 1 && chip->arch != arch)
        chip++;
    return chip;
}
