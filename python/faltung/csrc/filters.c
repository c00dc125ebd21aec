#include "filters.h"

#include <float.h>
#include <math.h>
#include <string.h>

static Py_ssize_t count_doubles(const Py_buffer *buffer)
{
    return buffer->len / (Py_ssize_t)sizeof(double);
}

/* The probabilists' Hermite polynomial. */
static double hermite(Py_ssize_t order, double t)
{
    double previous = 0;
    double value = 1;
    for (Py_ssize_t n = 0; n < order && isfinite(value); n++) {
        const double next = t * value - (double)n * previous;
        previous = value;
        value = next;
    }
    return value;
}

/* (weights, sigma, order). Fills an odd number of doubles with that derivative of the normalized
 * bell curve, mirrored for correlation. */
static PyObject *fill_gaussian(PyObject *module, PyObject *args)
{
    (void)module;
    Py_buffer buffer;
    double sigma = 0;
    Py_ssize_t order = 0;
    if (!PyArg_ParseTuple(args, "w*dn", &buffer, &sigma, &order))
        return NULL;
    double *weights = buffer.buf;
    const Py_ssize_t taps = count_doubles(&buffer);
    const Py_ssize_t radius = taps / 2;
    double total = 0;
    double lost = 0; /* Kahan's compensation; integer results count on a total of 1 */
    for (Py_ssize_t i = 0; i < taps; i++) {
        const double t = (double)(i - radius) / sigma;
        const double bell = exp(-t * t / 2);
        weights[i] = bell == 0 ? 0 : hermite(order, t) * bell;
        const double term = bell - lost;
        const double sum = total + term;
        lost = (sum - total) - term;
        total = sum;
    }
    const double factor = pow(sigma, -(double)order);
    for (Py_ssize_t i = 0; i < taps; i++)
        weights[i] = weights[i] * factor / total;
    PyBuffer_Release(&buffer);
    Py_RETURN_NONE;
}

/* (table, low, weights). The table has what SciPy's smoothing makes of flat areas of the values
 * from `low` on. Each becomes an addend that takes our sum of such an area to the same side of the
 * value: more than any rounding error, but less than any weight. Gives False if there is none. */
static PyObject *break_ties(PyObject *module, PyObject *args)
{
    (void)module;
    Py_buffer table;
    Py_buffer filter;
    double low = 0;
    if (!PyArg_ParseTuple(args, "w*dy*", &table, &low, &filter))
        return NULL;
    double *entries = table.buf;
    const double *weights = filter.buf;
    const Py_ssize_t count = count_doubles(&table);
    const Py_ssize_t taps = count_doubles(&filter);
    const double noise = 4 * (double)taps * DBL_EPSILON * fmax(low + (double)(count - 1), -low);
    bool separable = true;
    for (Py_ssize_t i = 0; i < taps; i++)
        separable &= noise < weights[i];
    for (Py_ssize_t i = 0; i < count; i++) {
        const double value = low + (double)i;
        const bool keeps = fabs(entries[i]) >= fabs(value);
        entries[i] = keeps == (value >= 0) ? noise : -noise;
    }
    PyBuffer_Release(&filter);
    PyBuffer_Release(&table);
    return PyBool_FromLong(separable);
}

/* Whether an array of floats or doubles, real or complex, holds no NaN and no infinity. Only such a
 * value has a full exponent, which 1 more carries into the sign bit. */
static PyObject *is_finite(PyObject *module, PyObject *array)
{
    (void)module;
    Py_buffer buffer;
    if (PyObject_GetBuffer(array, &buffer, PyBUF_FORMAT) < 0)
        return NULL;
    const bool single = strchr(buffer.format, 'f') != NULL;
    const uint64_t exponents = single ? 0x7f8000007f800000 : 0x7ff0000000000000;
    const uint64_t ones = single ? 0x0080000000800000 : 0x0010000000000000;
    const char *bytes = buffer.buf;
    uint64_t word = 0;
    const size_t whole = (size_t)buffer.len / sizeof word * sizeof word;
    memcpy(&word, bytes + whole, (size_t)buffer.len - whole);
    uint64_t carries = (word & exponents) + ones;
    for (size_t at = 0; at < whole; at += sizeof word) {
        memcpy(&word, bytes + at, sizeof word);
        carries |= (word & exponents) + ones;
    }
    PyBuffer_Release(&buffer);
    return PyBool_FromLong((carries & (exponents + ones)) == 0);
}

PyMethodDef fal_py_filter_functions[] = {
    {"fill_gaussian", fill_gaussian, METH_VARARGS, NULL},
    {"break_ties", break_ties, METH_VARARGS, NULL},
    {"is_finite", is_finite, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
