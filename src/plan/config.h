/* A config as text: "name=value,name=value", with the engine's names in the engine's order.
 * The planner's own field follows, unless it is 0. */
#ifndef FAL_PLAN_CONFIG_H
#define FAL_PLAN_CONFIG_H

#include "plan/engine.h"

typedef struct {
    char text[CONFIG_FIELDS * 48];
} ConfigText;

/* `names` ends with NULL. */
ConfigText fal_config_format(const char *const *names, const Config *config);
bool fal_config_parse(const char *const *names, const char *text, Config *config);

#endif
