#include "runtime/cpu.h"

#include <cpuid.h>

#include "base/memory.h"

#define BIT(number) (UINT32_C(1) << (number))

enum cpuid_register {
    EAX,
    EBX,
    ECX,
    EDX,
    REGISTER_COUNT
};

/* The words of CPUID in which processors differ in what they can execute. */
enum word {
    BASIC,
    STRUCTURED_B,
    STRUCTURED_C,
    STRUCTURED_D,
    STRUCTURED_LATER,
    SAVED_STATES,
    SAVING_METHODS,
    EXTENDED,
    WORD_COUNT
};

/*
 * Under a baseline a guest keeps, beside the features below: SSE3, CMPXCHG16B, LAHF, what belongs
 * to its virtual machine, hints about speed, and the controls against speculation.
 */
static const struct {
    unsigned leaf, subleaf;
    enum cpuid_register reg;
    uint32_t kept;
    uint32_t hidden; /* even with no baseline */
} words[WORD_COUNT] = {
    [BASIC] = { 1, 0, ECX, BIT(0) | BIT(13) | BIT(21) | BIT(24) | BIT(31), .hidden = BIT(5) },
    [STRUCTURED_B] = { 7, 0, EBX, BIT(9) },
    [STRUCTURED_C] = { 7, 0, ECX },
    [STRUCTURED_D] = { 7, 0, EDX, BIT(4) | BIT(10) | BIT(26) | BIT(27) | BIT(29) | BIT(31) },
    [STRUCTURED_LATER] = { 7, 1, EAX },
    [SAVED_STATES] = { 0xd, 0, EAX, BIT(0) | BIT(1) },
    [SAVING_METHODS] = { 0xd, 1, EAX },
    [EXTENDED] = { 0x80000001, 0, ECX, BIT(0) | BIT(1) | BIT(22), .hidden = BIT(2) },
};

/*
 * Each level also has what all its processors in servers have, such as AES. With xsave and without
 * xsaveopt, an emulated kernel hangs at boot.
 */
static const struct feature {
    enum cpu_baseline since;
    enum word word;
    unsigned bit;
    const char *name; /* QEMU's, unless it needs none */
} features[] = {
    { CPU_X86_64_V2, BASIC, 9, "ssse3" },       { CPU_X86_64_V2, BASIC, 19, "sse4.1" },
    { CPU_X86_64_V2, BASIC, 20, "sse4.2" },     { CPU_X86_64_V2, BASIC, 23, "popcnt" },
    { CPU_X86_64_V2, BASIC, 30, "rdrand" },     { CPU_X86_64_V3, BASIC, 1, "pclmulqdq" },
    { CPU_X86_64_V3, BASIC, 12, "fma" },        { CPU_X86_64_V3, BASIC, 22, "movbe" },
    { CPU_X86_64_V3, BASIC, 25, "aes" },        { CPU_X86_64_V3, BASIC, 26, "xsave" },
    { CPU_X86_64_V3, BASIC, 28, "avx" },        { CPU_X86_64_V3, SAVED_STATES, 2 },
    { CPU_X86_64_V3, BASIC, 29, "f16c" },       { CPU_X86_64_V3, STRUCTURED_B, 0, "fsgsbase" },
    { CPU_X86_64_V3, STRUCTURED_B, 3, "bmi1" }, { CPU_X86_64_V3, STRUCTURED_B, 5, "avx2" },
    { CPU_X86_64_V3, STRUCTURED_B, 7, "smep" }, { CPU_X86_64_V3, STRUCTURED_B, 8, "bmi2" },
    { CPU_X86_64_V3, EXTENDED, 5, "abm" },      { CPU_X86_64_V3, SAVING_METHODS, 0, "xsaveopt" },
};

#define FOREACH_FEATURE(each, baseline)         \
    for (const struct feature *each = features; \
         each < features + ARRAY_LEN(features) && each->since <= (baseline); each++)

static const char *const baseline_names[] = {
    [CPU_X86_64_V2] = "x86-64-v2",
    [CPU_X86_64_V3] = "x86-64-v3",
};

/* 0 if this processor lacks the leaf. */
static uint32_t ask(unsigned leaf, unsigned subleaf, enum cpuid_register reg)
{
    unsigned values[REGISTER_COUNT] = { 0 };
    __get_cpuid_count(leaf, subleaf, &values[EAX], &values[EBX], &values[ECX], &values[EDX]);
    return values[reg];
}

static uint32_t host_word(enum word word)
{
    return ask(words[word].leaf, words[word].subleaf, words[word].reg);
}

int cpu_check_baseline(enum cpu_baseline baseline, struct error *err)
{
    FOREACH_FEATURE (feature, baseline) {
        if (feature->name && !(host_word(feature->word) & BIT(feature->bit)))
            return error_set(err, ERROR_UNSUPPORTED, "runtime.cpu is %s, and this host lacks %s",
                             baseline_names[baseline], feature->name);
    }
    return 0;
}

/* Clouds give one name to several generations, and hide features of each. */
char *cpu_identity(const struct host_cpu *host, enum cpu_baseline baseline)
{
    if (baseline != CPU_HOST)
        return xasprintf("%s %s", host->vendor, baseline_names[baseline]);
    return xasprintf("%s (%x: %x %x %x %x %x)", host->model, ask(1, 0, EAX), host_word(BASIC),
                     host_word(STRUCTURED_B), host_word(STRUCTURED_C), host_word(SAVED_STATES),
                     host_word(EXTENDED));
}

char *cpu_for_qemu(enum cpu_baseline baseline, bool emulated)
{
    if (baseline == CPU_HOST && !emulated)
        return xstrdup("host,vmx=off,svm=off,pmu=off");
    AUTO_BUFFER struct buffer option = { 0 };
    buffer_append_text(&option, "qemu64");
    FOREACH_FEATURE (feature, MAX(baseline, CPU_X86_64_V2)) {
        if (feature->name)
            buffer_printf(&option, ",+%s", feature->name);
    }
    /* Without arat the guest keeps a 250 Hz tick, and idles at 8% of a core. */
    return xasprintf("%s,+arat", buffer_text(&option));
}

static uint32_t hidden_bits(enum word word, enum cpu_baseline baseline)
{
    if (baseline == CPU_HOST)
        return words[word].hidden;
    uint32_t shown = words[word].kept;
    FOREACH_FEATURE (feature, baseline) {
        if (feature->word == word)
            shown |= BIT(feature->bit);
    }
    return ~shown;
}

static json_t *hide(enum word word, uint32_t bits)
{
    static const char *const register_names[] = { "eax", "ebx", "ecx", "edx" };
    char bitmap[2 + 32 + 1] = "0b";
    for (int i = 0; i < 32; i++)
        bitmap[2 + i] = bits & BIT(31 - i) ? '0' : 'x';
    /* The flag tells KVM that the leaf has subleaves. */
    unsigned leaf = words[word].leaf;
    return json_pack("{so so si s[{ss ss}]}", "leaf", json_sprintf("0x%x", leaf), "subleaf",
                     json_sprintf("0x%x", words[word].subleaf), "flags", leaf == 7 || leaf == 0xd,
                     "modifiers", "register", register_names[words[word].reg], "bitmap", bitmap);
}

json_t *cpu_for_firecracker(enum cpu_baseline baseline)
{
    json_t *modifiers = json_array();
    for (enum word word = 0; word < WORD_COUNT; word++) {
        /* Firecracker refuses to change a leaf that this host lacks. */
        uint32_t bits = hidden_bits(word, baseline);
        if (bits && host_word(word))
            json_array_append_new(modifiers, hide(word, bits));
    }
    return json_pack("{so}", "cpuid_modifiers", modifiers);
}
