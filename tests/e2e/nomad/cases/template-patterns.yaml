# Go's regular expressions.

a dash after a class is a dash:
  template: |
    {{ "a-b c.d" | regexReplaceAll `[^\w-.]` "_" }} {{ regexReplaceAll `[a-c-e]` "_" "abd-e" }} {{ regexReplaceAll `[+--]` "_" "+,-." }}

Perl's classes know only ASCII:
  template: |
    {{ regexReplaceAll `\W` "_" "café ٣" }} {{ regexReplaceAll `\d` "_" "1٣" }} {{ regexReplaceAll `\s` "_" "a\u00a0\v\f b" | toJSON }} {{ regexReplaceAll `[\D]` "_" "1é" }}

word boundaries know only ASCII:
  template: |
    {{ regexReplaceAll `\b` "|" "été a" }} {{ regexReplaceAll `\B` "|" "ab éé" }}

a brace that begins no count is a letter:
  template: |
    {{ regexReplaceAll `{{(\w+)}}` "$1" "{{a}}" }} {{ regexMatch `a{,2}` "a{,2}" }} {{ regexMatch `^a{01}$` "a" }} {{ regexReplaceAll `a{2}|b{2,}|c{1,2}?` "_" "aaabbbcc" }}

a class has no nesting and no operators:
  template: |
    {{ regexReplaceAll `[[a]` "_" "[a]" }} {{ regexReplaceAll `[a&&b]` "_" "a&b" }} {{ regexReplaceAll `[]~~]` "_" "]~" }} {{ regexReplaceAll `[^]a]` "_" "]ab" }} {{ regexReplaceAll `a]` "_" "a]" }}

POSIX and Unicode classes:
  template: |
    {{ regexReplaceAll `[[:upper:][:digit:]]` "_" "aB1É" }} {{ regexReplaceAll `[[:^alpha:]]` "_" "a1é" }} {{ regexReplaceAll `\pL` "_" "é1" }}
    {{ regexReplaceAll `\p{Greek}` "_" "aβ" }} {{ regexReplaceAll `\p{^Lu}` "_" "aB" }} {{ regexReplaceAll `[\PN]` "_" "a1" }} {{ regexReplaceAll `[:alpha:]` "_" "a:b" }}

escapes in a pattern:
  template: |
    {{ regexReplaceAll `\Qa.b\E+` "_" "axb a.bb" }} {{ regexReplaceAll `\101\x42\x{43}` "_" "ABC" }} {{ regexReplaceAll `\<\_\ \/\#\>` "_" "<_ /#>" }} {{ regexReplaceAll `\Q(` "_" "(" }}

flags in a pattern:
  template: |
    {{ regexReplaceAll `(?i)é` "_" "éÉ" }} {{ regexReplaceAll `(?m)^a$` "_" "a\na" | toJSON }} {{ regexMatch `a$` "a\n" }} {{ regexMatch `(?s)a.b` "a\nb" }} {{ regexMatch `a.b` "a\rb" }}
    {{ regexReplaceAll `(?U)a+` "_" "aa" }} {{ regexReplaceAll `(?i:a)b|(?i)c(?-i)d` "_" "Ab AB Cd CD" }} {{ regexReplaceAll `\Aa|a\z` "_" "aaa" }}

references in a replacement:
  template: |
    {{ $p := `(?P<key>\w+)=(?<2nd>\w+)(x)?` }}{{ range split " " "$2-$1 ${1}x $1x $key $2nd ${key}s $$1 $ $- ${1 ${} $9 $3. $01 $0 \\1" }}[{{ regexReplaceAll $p . "a=b" }}]{{ end }}

empty matches:
  template: |
    {{ regexReplaceAll `x*` "-" "axxé" }} {{ regexReplaceAll `` "-" "ab" }} {{ regexReplaceAll `a|` "-" "bab" }} {{ regexReplaceAll `^` "-" "" }} {{ regexReplaceAll `(|a)+` "-" "aa" }}

a look-ahead:
  template: |
    {{ regexMatch `a(?=b)` (env "NOMAD_DC") }}
  fails: true

a back-reference:
  template: |
    {{ regexMatch `(a)\1` "aa" }}
  fails: true

a repetition of a repetition:
  template: |
    {{ regexMatch `a++` "a" }}
  fails: true

a count above 1000:
  template: |
    {{ regexMatch `a{1001}` "a" }}
  fails: true

Sprig finds matches:
  template: |
    {{ sprig_regexFind `\d+` "a12b3" }} [{{ sprig_mustRegexFind `x` "a" }}] {{ sprig_regexFindAll `\d` "123" 2 }} {{ sprig_mustRegexFindAll `\d*` "a1" -1 | toJSON }}
    {{ sprig_regexFindAll `x` "a" -1 | toJSON }} {{ sprig_regexFindAll `a` "a" 0 | toJSON }} {{ sprig_regexMatch `^a` "ab" }} {{ sprig_mustRegexMatch `^b` "ab" }} {{ sprig_regexMatch `(` "(" }}

Sprig replaces with the text in the middle:
  template: |
    {{ sprig_regexReplaceAll `a(x*)b` "-ab-axxb-" "${1}W" }} {{ sprig_regexReplaceAllLiteral `a(x*)b` "-ab-axxb-" "${1}" }}
    {{ sprig_mustRegexReplaceAll `(a)` "ab" "$1$1" }} {{ sprig_mustRegexReplaceAllLiteral `a` "ab" "$$" }} {{ sprig_regexQuoteMeta `a-b.c#&~\+*?()|[]{}^$` }}

Sprig splits at matches:
  template: |
    {{ range sprig_list -1 0 1 2 3 }}{{ sprig_regexSplit `,+` ",a,,b," . | toJSON }} {{ sprig_mustRegexSplit `x*` "abxc" . | toJSON }} {{ end }}
    {{ sprig_regexSplit `x` "" -1 | toJSON }} {{ sprig_regexSplit `` "" -1 | toJSON }} {{ sprig_regexSplit `` "aé" -1 | toJSON }}

a constraint's pattern is Go's:
  job: |
    constraint {
      attribute = "${meta.rack}"
      operator  = "regexp"
      value     = "^[\\w-.]\\Q1\\E{1}[[]?$"
    }
  sh: echo placed

regex_replace's pattern is Go's:
  task: |
    env {
      A = regex_replace("a-b é", "[^\\w-.]", "_")
      B = regex_replace("été", "\\b(?P<1st>t)", "<$1st>")
    }
  sh: echo "$A $B"

a Unicode class that is repeated often:
  template: |
    {{ regexMatch `^[\p{L}\p{N}_-]{1,64}$` "größe-1" }} {{ regexMatch `^\S{1,1000}$` "a b" }} {{ regexMatch `^\pL{1,255}$` "é" }}
