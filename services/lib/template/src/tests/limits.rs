//! No template can exceed its limits on work, depth, output and time.

use std::cell::Cell;
use std::time::Duration;

use super::*;

#[test]
fn work_depth_and_output_are_bounded() {
    let big = r#"{{ $s := sprig_repeat 1000000 "x" }}"#;
    for (text, reason) in [
        (format!("{big}{{{{ range 9 }}}}{{{{ $s }}}}{{{{ end }}}}"), "the output may take"),
        (format!("{big}{{{{ range 99 }}}}{{{{ $s = print $s $s }}}}{{{{ end }}}}"), "more work"),
        (format!("{big}{{{{ replaceAll `x` $s $s }}}}"), "more work"),
        (format!("{big}{{{{ printf (sprig_repeat 9999 `%[1]s`) $s }}}}"), "more work"),
        (format!("{big}{{{{ regexReplaceAll `x` `` $s }}}}"), "more work"),
        (format!("{big}{{{{ regexMatch `x{{999}}y` $s }}}}"), "so long a text"),
        (r"{{ regexMatch (sprig_repeat 9999 `\pL`) `` }}".into(), "too large"),
        ("{{ regexMatch (sprig_repeat 999 `(a)`) `` }}".into(), "too large"),
        ("{{ sprig_repeat 300000 `{},` | parseJSON }}".into(), "more work"),
        ("{{ sprig_repeat 9000000 `x` | timestamp }}".into(), "more work"),
        (
            "{{ $l := loop 200000 }}{{ range 3 }}{{ $l = sprig_list (sprig_list $l) }}{{ end }}{{ toYAML $l }}".into(),
            "more work",
        ),
        ("{{ $a := 1 }}".repeat(2000), "variables in scope"),
        ("{{ loop 9000000000 }}".into(), "more work"),
        (format!("{{{{ range 9000000 }}}}{{{{ if or 1{} }}}}{{{{ end }}}}{{{{ end }}}}", " 1".repeat(99)), "more work"),
        ("{{ $l := 1 }}{{ range 99 }}{{ $l = sprig_list $l }}{{ end }}".into(), "nested more than"),
        (r#"{{ define "t" }}{{ template "t" }}{{ end }}{{ template "t" }}"#.into(), "recursion"),
        (r#"{{ define "t" }}{{ executeTemplate "t" }}{{ end }}{{ template "t" }}"#.into(), "recursion"),
        (format!("{{{{ {}1{} }}}}", "(".repeat(5000), ")".repeat(5000)), "depth"),
        (r#"{{ block "t" 1 }}"#.repeat(50_000), "depth"),
        ("{{ if 1 }}".repeat(50_000), "depth"),
    ] {
        assert!(render_error(&text).contains(reason), "{}", render_error(&text));
    }
}

#[test]
fn a_function_is_charged_before_it_expands_a_small_input() {
    let big = "{{ $s := sprig_repeat 1000000 `x ` }}{{ $l := sprig_until 100000 }}";
    for call in [
        "sprig_until 9000000000",
        "sprig_seq 9223372036854775807",
        "sprig_untilStep -9223372036854775808 9223372036854775807 1",
        "sprig_indent 9000000000 ``",
        "sprig_wrapWith 1 $s $s",
        "sprig_join $s $l",
        "sprig_regexReplaceAllLiteral `` $s $s",
        "sprig_uniq $l",
        "sprig_shuffle $s",
        "sprig_trimAll $s $s",
        "printf `%999999d` $l",
        "containsAny $l $l",
        "sprig_toDate (sprig_repeat 3 $s) ``",
        "sprig_semverCompare $s `1.0.0`",
        "parseYAML (print `a: &a ` $s `\nb: &b [` (sprig_repeat 99 `*a,`) `]`)",
    ] {
        let error = render_error(&format!("{big}{{{{ {call} }}}}"));
        assert!(error.contains("more work"), "{call}: {error}");
    }
    assert!(render_error(&format!("{{{{ sprig_mulf{} }}}}", " 1e308".repeat(9999))).contains("more work"));
}

#[test]
fn a_map_that_holds_itself_or_a_long_chain_of_maps_does_no_harm() {
    let cycle = "{{ $d := sprig_dict }}{{ $_ := sprig_set $d `d` $d }}";
    assert_eq!(output(test_environment(), &format!("{cycle}{{{{ len $d.d.d }}}}")), "1");
    for call in ["$d", "toJSON $d", "sprig_merge $d $d", "sprig_deepCopy $d", "eq $d $d", "index $d $d"] {
        assert!(render_error(&format!("{cycle}{{{{ {call} }}}}")).contains("nested more than"), "{call}");
    }
    let chain = "{{ $first := sprig_dict }}{{ $last := $first }}\
        {{ range 40000 }}{{ $last = (sprig_set $last `next` sprig_dict).next }}{{ end }}{{ len $first }}";
    assert_eq!(output(test_environment(), chain), "1");
}

#[test]
fn a_large_map_is_cheap_to_fill_and_to_look_into() {
    let text =
        "{{ $d := sprig_dict }}{{ range 20000 }}{{ $_ := sprig_set $d (print .) . }}{{ $_ = index $d `0` }}{{ end }}";
    assert_eq!(output(test_environment(), &format!("{text}{{{{ len $d }}}}")), "20000");
}

#[test]
fn a_rendering_ends_when_its_time_is_up_or_it_is_cancelled() {
    thread_local!(static CLOCK_READS: Cell<u64> = const { Cell::new(0) });
    let advance_100_ms_per_read = || Duration::from_millis(100 * CLOCK_READS.replace(CLOCK_READS.get() + 1));
    let timed = RenderLimits { thread_time: advance_100_ms_per_read, ..RenderLimits::untimed(Effort::Full) };
    let cancelled = RenderLimits { is_cancelled: Arc::new(|| true), ..RenderLimits::untimed(Effort::Full) };
    for text in ["{{ range 99 }}{{ end }}", "{{ regexReplaceAll `x` `` (sprig_repeat 99 `x`) }}"] {
        for (render_limits, reason) in [(&timed, "5s of CPU time"), (&cancelled, "cancelled")] {
            let outcome = source(text).render(test_environment(), render_limits).outcome;
            assert!(matches!(&outcome, Outcome::Failed(error) if error.message.contains(reason)), "{outcome:?}");
        }
    }
}

#[test]
fn a_light_effort_renders_a_small_template_and_asks_for_more_for_any_other() {
    let render = |text: &str, effort| source(text).render(test_environment(), &RenderLimits::untimed(effort));
    assert!(!render("{{ range service `web` }}{{ .Port }}{{ end }}", Effort::Light).needs_more_effort);
    for text in [
        r#"{{ range loop 15000 }}{{ regexMatch "\\w{20}" "a" }}{{ end }}"#,
        "{{ regexMatch `x{99}y` (sprig_repeat 99999 `z`) }}",
        "{{ sprig_bcrypt `a` }}",
        "{{ key `none` }}{{ len (loop 99999) }}",
        &"x".repeat(99_999),
    ] {
        let light = render(text, Effort::Light);
        let full = render(text, Effort::Full);
        assert!(light.needs_more_effort && !full.needs_more_effort, "{text}");
        assert!(!matches!(full.outcome, Outcome::Failed(_)), "{:?}", full.outcome);
    }
}
