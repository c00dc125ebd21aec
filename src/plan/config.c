#include "plan/config.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char norm_first[] = "norm_first=1";

ConfigText fal_config_format(const char *const *names, const Config *config)
{
    ConfigText result = {""};
    for (int i = 0; i < CONFIG_FIELDS && names[i]; i++) {
        const size_t length = strlen(result.text);
        snprintf(result.text + length, sizeof result.text - length, "%s%s=%" PRId32,
                 i > 0 ? "," : "", names[i], config->values[i]);
    }
    const size_t length = strlen(result.text);
    if (config->values[FIELD_NORM_FIRST])
        snprintf(result.text + length, sizeof result.text - length, "%s%s", names[0] ? "," : "",
                 norm_first);
    return result;
}

bool fal_config_parse(const char *const *names, const char *text, Config *config)
{
    *config = (Config){{0}};
    for (int i = 0; i < CONFIG_FIELDS && names[i]; i++) {
        if (i > 0 && *text++ != ',')
            return false;
        const size_t length = strlen(names[i]);
        if (strncmp(text, names[i], length) != 0 || text[length] != '=')
            return false;
        const char *digits = text + length + 1;
        char *end = NULL;
        const long long value = strtoll(digits, &end, 10);
        if (end == digits || value < INT32_MIN || value > INT32_MAX)
            return false;
        config->values[i] = (int32_t)value;
        text = end;
    }
    config->values[FIELD_NORM_FIRST] = *text != '\0';
    return !config->values[FIELD_NORM_FIRST] ||
           ((!names[0] || *text++ == ',') && strcmp(text, norm_first) == 0);
}
