# Go's template language: its syntax, its blocks and its own functions.

trim markers eat the space around an action:
  template: |
    a  {{- 1 -}}  b
      {{- " c" }}
    {{ 2 -}}

      d {{-3}} {{ 4
      -}} e

comments, with and without trim markers:
  template: |
    a {{/* one
    two }} */}} b {{- /* three */ -}} c

a comment must end at the delimiter:
  template: |
    {{/* a */ }}
  fails: true

number constants:
  template: |
    {{ 1_000 }} {{ 0x1F }} {{ 0o17 }} {{ 017 }} {{ 0b101 }} {{ +1 }} {{ -0x10 }} {{ 1e3 }} {{ .5 }} {{ 1. }} {{ 0x1p-2 }}
    {{ printf "%T %T %T %T %T" 1 1.0 1e3 0xe 'a' }} {{ 9223372036854775807 }} {{ -9223372036854775808 }} {{ 1_0.5e+1 }}

a malformed number:
  template: |
    {{ 08 }}
  fails: true

character constants:
  template: |
    {{ 'a' }} {{ '\n' }} {{ 'é' }} {{ '\'' }} {{ '\x41' }} {{ '\u00e9' }} {{ '\377' }} {{ '"' }}

text constants and their escapes:
  template: |
    {{ "a\tb\"c\\d\u00e9\U0001F600\101\x42" }} {{ `raw\n "}}"
    line` }} {{ "}}" }}

an escape that Go lacks:
  template: |
    {{ "\d" }}
  fails: true

variables have the scope of their block:
  template: |
    {{ $a := 1 }}{{ if true }}{{ $a := 2 }}{{ $a }}{{ end }}{{ $a }}{{ if true }}{{ $a = 3 }}{{ end }}{{ $a }}
    {{ if $b := 0 }}{{ else }}{{ $b }}{{ end }} {{ with $c := "c" }}{{ $c }}{{ . }}{{ end }} {{ ($d := 4) }}{{ $d }} {{ $é_1 := 5 }}{{ $é_1 }}

a variable outside its scope:
  template: |
    {{ if true }}{{ $a := 1 }}{{ end }}{{ $a }}
  fails: true

what if takes for true:
  template: |
    {{ range sprig_list 0 1 0.0 "" "0" false nil (sprig_list) (sprig_list 0) (sprig_dict) (sprig_dict "a" 0) }}{{ if . }}y{{ else }}n{{ end }}{{ end }}

else if and else with:
  template: |
    {{ range 4 }}{{ if eq . 0 }}a{{ else if eq . 1 }}b{{ else if eq . 2 }}c{{ else }}d{{ end }}{{ end }}
    {{ with "" }}a{{ else with 0 }}b{{ else with "c" }}{{ . }}{{ else }}d{{ end }}

range over lists, maps and numbers:
  template: |
    {{ range $i, $e := split "," "a,b" }}{{ $i }}{{ $e }}{{ . }} {{ end }}{{ range $e := split "," "a,b" }}{{ $e }}{{ end }}
    {{ range $k, $v := sprig_dict "b" 1 "a" 2 "B" 3 }}{{ $k }}{{ $v }} {{ end }}
    {{ range 3 }}{{ . }}{{ end }} {{ range $i := add 1 1 }}{{ printf "%T" $i }}{{ end }} {{ range -1 }}x{{ else }}none{{ end }}
    {{ range sprig_list }}x{{ else }}empty{{ end }} {{ range . }}x{{ else }}nil{{ end }}

range assigns to variables that exist:
  template: |
    {{ $i := 0 }}{{ $e := "" }}{{ range $i, $e = split "," "a,b,c" }}{{ end }}{{ $i }}{{ $e }}

range over text:
  template: |
    {{ range env "NOMAD_TASK_NAME" }}{{ end }}
  fails: true

break and continue:
  template: |
    {{ range 6 }}{{ if eq . 1 }}{{ continue }}{{ end }}{{ with eq . 4 }}{{ break }}{{ end }}{{ range 9 }}{{ break }}{{ end }}{{ . }}{{ end }}

break outside a range:
  template: |
    {{ if false }}{{ break }}{{ end }}
  fails: true

define, template and block:
  template: |
    {{ define "a" }}<{{ . }}{{ $ }}>{{ end }}{{ template "a" 1 }} {{ template "a" }} {{ block "b" "x" | toUpper }}[{{ . }}]{{ end }} {{ template "b" 2 }}
    {{ define "down" }}{{ if . }}{{ . }}{{ template "down" subtract 1 . }}{{ end }}{{ end }}{{ template "down" 3 }}
    {{ define "c" }} {{ end }}{{ define "c" }}c{{ end }}{{ define "c" }}{{ end }}{{ template "c" }}

a template that is not defined:
  template: |
    {{ template "nope" }}
  fails: true

a template that is defined twice:
  template: |
    {{ define "a" }}1{{ end }}{{ define "a" }}2{{ end }}
  fails: true

and and or give an argument, and stop early:
  template: |
    {{ and 1 "a" }} {{ and 1 0 2 }} {{ or 0 "" "b" }} [{{ or 0 "" }}] {{ 3 | and 1 }} {{ 3 | or 0 }} {{ not 0 }} {{ not "a" }}
    {{ or 1 (sprig_fail "x") }} {{ and 0 (divide 0 1) }}

a fault in a branch that is not taken:
  template: |
    {{ if env "UNSET" }}{{ regexMatch "(" "a" }}{{ toUpper }}{{ template "nope" }}{{ end }}{{ if false }}{{ len 1 }}{{ end }}
    {{ define "unused" }}{{ len 1 }}{{ end }}{{ with env "UNSET" }}{{ .Nope }}{{ end }}{{ or (not (env "UNSET")) (len 1) }}

comparisons:
  template: |
    {{ eq 1 1 }} {{ eq 1 2 3 1 }} {{ ne "a" "b" }} {{ lt 1 2 }} {{ le 2 2 }} {{ gt "b" "ab" }} {{ ge 1.5 2.5 }} {{ eq true true }}
    {{ eq (add 1 1) 2 }} {{ lt -1 (parseUint "1") }} {{ eq nil nil }} {{ eq 1 nil }} {{ eq (sprig_list) nil }} {{ eq .a "x" }}
    {{ $nan := divide 0.0 0.0 }}{{ eq $nan $nan }} {{ lt $nan 1.0 }} {{ gt $nan 1.0 }}

text compared with a number:
  template: |
    {{ eq (env "NOMAD_ALLOC_INDEX") 0 }}
  fails: true

len, index and slice:
  template: |
    {{ len "é" }} {{ len (split "," "a,b") }} {{ len (sprig_dict "a" 1) }} {{ index "abc" 1 }} {{ index (split "," "a,b") 1 }} {{ index 1 }}
    {{ index (parseJSON `{"a":[1,{"b-c":2}]}`) "a" 1 "b-c" }} {{ index (sprig_dict) "a" }} [{{ index (splitToMap "," "=" "a=1") "b" }}]
    {{ slice "abcd" 1 }} {{ slice "abcd" 1 3 }} {{ slice "abcd" }} {{ slice (split "," "a,b,c") 1 2 3 }} {{ slice "é" 0 1 | len }}

an index out of range:
  template: |
    {{ index (split "," "a") 1 }}
  fails: true

slice with its bounds reversed:
  template: |
    {{ slice "abc" 2 1 }}
  fails: true

the dot is nil, and so are its fields:
  template: |
    {{ . }} {{ .a }} {{ .a.b }} {{ $ }} {{ $.a }} {{ print . }} {{ (parseJSON `{"a":null}`).a }} {{ (parseJSON "{}").a }}

nil where text is wanted:
  template: |
    {{ .Labels | toUpper }}
  fails: true

nil as a command:
  template: |
    {{ nil }}
  fails: true

an argument for what is no function:
  template: |
    {{ $a := 1 }}{{ $a 2 }}
  fails: true

too few arguments:
  template: |
    {{ replaceAll "a" "b" }}
  fails: true

a function that does not exist:
  template: |
    {{ "" | default "a" }}
  fails: true

a key with a dash after a dot:
  template: |
    {{ (sprig_dict "a-b" 1).a-b }}
  fails: true

pipelines and parentheses:
  template: |
    {{ "a" | printf "%s-%s" "b" | toUpper }} {{ (sprig_dict "a" (sprig_dict "b" 1)).a.b }} {{ print (1) ("a"|toUpper) }} {{ 1 | print | }}
    {{ print
         1
         2 }} {{ print sprig_hello }} {{"a"|len}}

print and println:
  template: |
    {{ print 1 2 "a" 3 "b" "c" nil 1.5 true }}|{{ print }}|{{ println 1 "a" "b" }}|{{ println }}|

html, js and urlquery:
  template: |
    {{ html "<a href='x'>\"&\x00é" }} {{ html 1 2 nil }} {{ js "<a>'\"&=\\\n é\u2028\x7f" }} {{ urlquery "a b~*/é&-_." 1 }}
