#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "cli/client/build/dockerfile.h"
#include "cli/client/build/ignore.h"
#include "template/builds/expand.h"
#include "unit.h"

static char path[] = "/tmp/ramet-dockerfile.XXXXXX";

static void save(const char *text)
{
    struct error err;
    assert_ok(file_replace(AT_FDCWD, path, text, strlen(text), false, &err));
}

/* What it comes to, as one line for each step with its arguments in brackets; or its fault. */
static char *summarise(const char *text)
{
    save(text);
    struct error err;
    AUTO_JSON json_t *given = json_pack("{ss}", "GIVEN", "a$b");
    AUTO_DOCKERFILE struct dockerfile dockerfile = { 0 };
    if (dockerfile_read(path, given, &dockerfile, &err) < 0)
        return xstrdup(text_after(err.message, path));

    AUTO_BUFFER struct buffer out = { 0 };
    buffer_append_text(&out, dockerfile.from);
    size_t index, at;
    json_t *step, *argument;
    json_array_foreach (dockerfile.steps, index, step) {
        buffer_printf(&out, "\n%s", json_get_text(step, "type", ""));
        json_array_foreach (json_object_get(step, "args"), at, argument)
            buffer_printf(&out, "[%s]", json_string_value(argument));
        json_append(&out, json_object_get(step, "sources"));
        json_append(&out, json_object_get(step, "texts"));
    }
    if (dockerfile.start)
        buffer_printf(&out, "\nstart %s", dockerfile.start);
    if (dockerfile.ready)
        buffer_printf(&out, "\nready %s", dockerfile.ready);
    return xstrdup(buffer_text(&out));
}

static void assert_summaries(const char *const (*cases)[2], size_t count)
{
    for (size_t i = 0; i < count; i++) {
        AUTO_FREE char *summary = summarise(cases[i][0]);
        assert_string_equal(summary, cases[i][1]);
    }
}

static void test_files_read_as_docker_reads_them(void **state)
{
    static const char *const cases[][2] = {
        { "\ufeff# note\r\n\r\n  from a:1 as b\r\nrun x \\ \r\n# note\r\n\r\n\t&& y # z",
          "a:1\nRUN[x \t&& y # z]" },
        { "ARG V=1 W\nARG I=\"a:${V}\"\nFROM --platform=$BUILDPLATFORM $I\nARG V W GIVEN=2 X=$V",
          "a:1\nARG[V][1]\nARG[GIVEN][a\\$b]\nARG[X][${V}]" },
        { "FROM a\nENV A=\"x y\" B=x\\ y C='$D' E=\"$F\"g H=${I:-j k} L= M=\"\\n\\\"\"\nENV N  o "
          "\"p\"",
          "a\nENV[A][x y][B][x y][C][\\$D][E][${F}g][H][${I:-j k}][L][][M][\\n\"]\nENV[N][o p]" },
        { "FROM a\nRUN [\"echo\", \"it's\", \"$A\"]\nRUN [ -e x ]\nSHELL [\"bash\", \"-c\"]\nRUN a "
          "b",
          "a\nRUN[echo 'it'\\''s' '$A']\nRUN[[ -e x ]]\nRUN[bash -c 'a b']" },
        { "FROM a\nRUN <<EOF\n# kept\nx \\\n\nEOF\nRUN cat <<-'A' >f\n\t$x\n\tA\nRUN echo $((1 "
          "<<2))",
          "a\nRUN[# kept\nx \\\n\n]\nRUN[cat <<-'A' >f\n$x\nA]\nRUN[echo $((1 <<2))]" },
        { "FROM a\nENV S=src\nCOPY --link --chown=u:g --chmod=755 $S *.c /to/\nADD [\"a b\", "
          "\"c\"]",
          "a\nENV[S][src]\nCOPY[.][/to/][u:g][755][\"src\",\"*.c\"]{}\nCOPY[.][c][0][][\"a "
          "b\"]{}" },
        { "FROM a\nARG V=1\nCOPY <<A <<\"B\" /\n$V\nA\n$V\nB",
          "a\nARG[V][1]\nCOPY[.][/][0][][]{\"A\":\"1\\n\",\"B\":\"$V\\n\"}" },
        { "FROM a\nEXPOSE 80\nLABEL a=\"it's\nWORKDIR \"/a b\"\nRUN --mount=type=cache,target=/c x",
          "a\nWORKDIR[/a b]\nRUN[x]" },
        { "FROM a\nCMD x\nCMD y $Z\nHEALTHCHECK --retries=3 CMD [\"t\"]",
          "a\nstart y $Z\nready t" },
        { "FROM a\nCMD y z\nENTRYPOINT [\"e\"]", "a\nstart e /bin/sh -c 'y z'" },
        { "FROM a\nENTRYPOINT e\nCMD [\"y\"]", "a\nstart e" },
        { "FROM a\nENTRYPOINT []\nCMD []\nHEALTHCHECK CMD t", "a\nstart " },
        { "FROM a\nCMD []", "a\nstart " },
        { "FROM a\nWORKDIR $OWN\nUSER $OWN\nENV A=${OWN:?} B=b\nCOPY $B c",
          "a\nWORKDIR[${OWN}]\nUSER[${OWN}]\nENV[A][${OWN:?}][B][b]\nCOPY[.][c][0][][\"b\"]{}" },
    };
    assert_summaries(cases, ARRAY_LEN(cases));
}

static void test_a_fault_names_its_line(void **state)
{
    static const char *const cases[][2] = {
        { "# only\n", " has no FROM" },
        { "\xff\xfe", " is not text in UTF-8" },
        { "RUN x", ":1: RUN comes before FROM" },
        { "# escape=`\nFROM a", ":1: the escape directive is not supported" },
        { "ARG A=${B:?}\nFROM a", ":1: A: B: it is not set" },
        { "FROM scratch", ":1: FROM scratch is not supported" },
        { "FROM $UNSET", ":1: FROM $UNSET comes to nothing" },
        { "FROM a\nRUN x \\\n y\nFROM b",
          ":4: a second FROM, for a build of several stages, is not supported" },
        { "FROM a\nCOPY --from=b x y", ":2: COPY --from=b is not supported" },
        { "FROM a\nRUN --mount=type=secret x", ":2: RUN --mount=type=secret is not supported" },
        { "FROM a\nONBUILD RUN x", ":2: the instruction \"ONBUILD\" is not supported" },
        { "FROM a\nADD https://a.test/x y", ":2: ADD from a URL is not supported" },
        { "FROM a\nADD x.tgz y",
          ":2: ADD of an archive, which Docker would unpack, is not supported" },
        { "FROM a\nCOPY --chmod=u+x x y", ":2: \"u+x\" is not a mode like 0755" },
        { "FROM a\nCOPY x", ":2: COPY takes sources and a destination" },
        { "FROM a\nENV A=\"x", ":2: a \" is not closed in \"x" },
        { "FROM a\nENV A=1 B", ":2: \"B\" is not NAME=VALUE" },
        { "FROM a\nRUN <<EOF\nx", ":2: no line ends the heredoc EOF" },
        { "FROM a\nRUN", ":2: RUN has no arguments" },
    };
    assert_summaries(cases, ARRAY_LEN(cases));
}

static void test_variables_expand_as_in_a_shell(void **state)
{
    static const char *const cases[][2] = {
        { "$A/${A}x/$UNSET/$1/$/\\$A/a\\b/$(id)", "a.b.c/a.b.cx//$1/$/$A/a\\b/$(id)" },
        { "${E:-d} ${E-d} ${U-$A} ${E:+y} ${E+y} ${U:-${V:-deep}}", "d  a.b.c  y deep" },
        { "${A#*.} ${A##*.} ${A%.*} ${A%%.*} ${A#x}", "b.c c a.b a a.b.c" },
        { "${E:?}", "E: it is not set" },
        { "${A", "cannot expand \"${A\"" },
        { "${A/a/b}", "cannot expand \"${A/a/b}\"" },
        { "$LONG$LONG", "a value is longer than 127 KiB" },
    };
    AUTO_JSON json_t *variables =
        json_pack("{ss ss so}", "A", "a.b.c", "E", "", "LONG", json_sprintf("%100000s", ""));
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct error err;
        AUTO_FREE char *expanded = expand_variables(cases[i][0], variables, &err);
        assert_string_equal(expanded ?: err.message, cases[i][1]);
    }
}

static void test_the_last_rule_that_matches_decides(void **state)
{
    save("# c\n/top/ \n**/deep\n*.md\n!README.md\nlogs/**\n**.o\na/*/c\n");
    struct error err;
    __attribute__((cleanup(ignore_free))) struct ignore ignore = { 0 };
    assert_ok(ignore_read(&ignore, path, &err));
    static const char *const ignored[] = { "top",    "/./top/x", "deep",  "x/y/deep/z", "x.md",
                                           "logs/x", "x.o",      "x/y.o", "a/b/c/d" };
    static const char *const kept[] = { "", "# c", "x/top", "x/y.md", "README.md", "logs", "a/c" };
    for (size_t i = 0; i < ARRAY_LEN(ignored); i++)
        assert_true(ignore_matches(&ignore, ignored[i]));
    for (size_t i = 0; i < ARRAY_LEN(kept); i++)
        assert_false(ignore_matches(&ignore, kept[i]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_files_read_as_docker_reads_them),
        cmocka_unit_test(test_a_fault_names_its_line),
        cmocka_unit_test(test_variables_expand_as_in_a_shell),
        cmocka_unit_test(test_the_last_rule_that_matches_decides),
    };
    close(mkstemp(path));
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(path);
    return failures;
}
