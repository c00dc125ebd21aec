#include "cuda/runtime/compiler.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/host.h"
#include "base/integers.h"
#include "base/log.h"
#include "base/store.h"
#include "base/workers.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char language[] = "-std=c++17";

/* NVRTC parses under a lock of the whole process, which bounds what compiling side by side gains.
 * From 12.4 on it can leave out the declarations of textures and of the runtime API, which are a
 * fifth of that time. The image is the same. */
static const char minimal[] = "-minimal";

static bool knows_minimal(const Nvrtc *nvrtc)
{
    return nvrtc->major > 12 || (nvrtc->major == 12 && nvrtc->minor >= 4);
}

/* One compilation. Its text opens with a comment on all else that the image depends on, so that the
 * text is also the key of the cache. */
typedef struct {
    const char *name;
    char target[32];
    char text[sizeof(Source) + 256];
    const char *file_names[MAX_KERNEL_FILES];
    const char *file_texts[MAX_KERNEL_FILES];
    int files;
} Unit;

/* Adds the file of that name, unless the unit has it. */
static void add_file(Unit *unit, const char *name, size_t length)
{
    const KernelFile *file = fal_kernel_files;
    while (file->name && (strncmp(file->name, name, length) != 0 || file->name[length]))
        file++;
    for (int i = 0; i < unit->files; i++)
        if (unit->file_names[i] == file->name)
            return;
    if (!file->name)
        return; /* for NVRTC to report */
    unit->file_names[unit->files] = file->name;
    unit->file_texts[unit->files++] = file->text;
}

static void add_includes(Unit *unit, const char *text)
{
    static const char directive[] = "#include \"";
    for (const char *at = text; (at = strstr(at, directive)) != NULL;) {
        at += strlen(directive);
        add_file(unit, at, strcspn(at, "\""));
    }
}

static void compose(const Nvrtc *nvrtc, int arch, const Source *source, Unit *unit)
{
    char file_name[64];
    snprintf(file_name, sizeof file_name, "%s.cu", source->name);
    unit->name = source->name;
    unit->files = 0;
    add_file(unit, file_name, strlen(file_name));
    uint64_t hash = 0;
    for (int i = 0; i < unit->files; i++) { /* the list grows meanwhile */
        add_includes(unit, unit->file_texts[i]);
        hash = fal_hash(hash, unit->file_texts[i], strlen(unit->file_texts[i]));
    }
    /* Hopper's own instructions exist only in the target that runs on nothing else. */
    snprintf(unit->target, sizeof unit->target, "-arch=%s_%d%s", nvrtc->via_ptx ? "compute" : "sm",
             nvrtc->arch, arch == 90 ? "a" : "");
    snprintf(unit->text, sizeof unit->text,
             "// NVRTC %d.%d %s %s, files %016" PRIx64 "\n#define ARCH %d\n"
             "#define STARTS_EARLY %d\n%s#include \"%s\"\n",
             nvrtc->major, nvrtc->minor, unit->target, language, hash, arch,
             starts_early(source, arch), source->prelude, file_name);
}

static fal_status report(const Nvrtc *nvrtc, const Unit *unit, nvrtcProgram program,
                         nvrtcResult result)
{
    if (result == NVRTC_ERROR_OUT_OF_MEMORY)
        return FAIL(FAL_OUT_OF_MEMORY, "no host memory to compile the kernel %s", unit->name);
    size_t bytes = 0;
    char *log = NULL;
    if (program && nvrtc->nvrtcGetProgramLogSize(program, &bytes) == NVRTC_SUCCESS)
        log = calloc(bytes + 1, 1);
    if (log)
        nvrtc->nvrtcGetProgramLog(program, log);
    fal_set_error("NVRTC %d.%d could not compile the kernel %s (error %u)\n%s", nvrtc->major,
                  nvrtc->minor, unit->name, result, log ? log : "");
    free(log);
    return FAL_DEVICE_ERROR;
}

static fal_status translate(const Nvrtc *nvrtc, const Unit *unit, void **output, size_t *bytes)
{
    if (!fal_host_has_room(TASK_BYTES)) /* NVRTC would abort */
        return report(nvrtc, unit, NULL, NVRTC_ERROR_OUT_OF_MEMORY);

    const char *const flags[] = {unit->target, language, minimal};
    nvrtcProgram program = NULL;
    char *image = NULL;
    nvrtcResult result = nvrtc->nvrtcCreateProgram(&program, unit->text, "prelude", unit->files,
                                                   unit->file_texts, unit->file_names);
    if (result == NVRTC_SUCCESS)
        result =
            nvrtc->nvrtcCompileProgram(program, COUNT_OF(flags) - !knows_minimal(nvrtc), flags);
    if (result == NVRTC_SUCCESS)
        result =
            (nvrtc->via_ptx ? nvrtc->nvrtcGetPTXSize : nvrtc->nvrtcGetCUBINSize)(program, bytes);
    if (result == NVRTC_SUCCESS) {
        image = malloc(*bytes);
        result = image
                     ? (nvrtc->via_ptx ? nvrtc->nvrtcGetPTX : nvrtc->nvrtcGetCUBIN)(program, image)
                     : NVRTC_ERROR_OUT_OF_MEMORY;
    }

    const fal_status status =
        result == NVRTC_SUCCESS ? FAL_OK : report(nvrtc, unit, program, result);
    if (program)
        nvrtc->nvrtcDestroyProgram(&program);
    if (status == FAL_OK)
        *output = image;
    else
        free(image);
    return status;
}

fal_status fal_compile(const Nvrtc *nvrtc, int arch, const Source *source, void **image)
{
    if (source->length >= sizeof source->prelude)
        return FAIL(FAL_DEVICE_ERROR, "the kernel %s has too many constants", source->name);
    Unit unit;
    compose(nvrtc, arch, source, &unit);

    size_t bytes = 0;
    *image = fal_store_read(&fal_kernel_shelf, unit.text, &bytes);
    if (*image)
        return FAL_OK;
    const double start = fal_now();
    TRY(translate(nvrtc, &unit, image, &bytes));
    fal_log("compile: %s for sm_%d in %.2f s", source->name, nvrtc->arch, fal_now() - start);
    fal_store_write(&fal_kernel_shelf, unit.text, *image, bytes);
    return FAL_OK;
}
