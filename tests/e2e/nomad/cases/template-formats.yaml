# JSON, YAML and TOML.

every number of JSON is a float:
  template: |
    {{ range parseJSON `[1, 1.0, 8080, 1000000, 123456789012, 1e21, 1e-7, -0, 0.1234567890123456789, 9007199254740993]` }}{{ . }}/{{ toJSON . }} {{ end }}

the values of JSON:
  template: |
    {{ parseJSON ` {"b": [true, null, "é\u00e9\ud83d\ude00\n"], "a": {}, "b2": 1, "b2": 2} ` }} {{ parseJSON "" }} {{ parseJSON "null" }} {{ parseJSON `"a"` }}

JSON with something after it:
  template: |
    {{ parseJSON "{} x" }}
  fails: true

toJSON escapes what HTML would read:
  template: |
    {{ $t := "<a&b>\"\\/\n\t\b\f\x01\x7f\u2028é😀" }}{{ toJSON $t }} {{ toUnescapedJSON $t }} {{ toJSON nil }} {{ toJSON (add 1 1) }} {{ toJSON 1e20 }} {{ toJSON 1.5e300 }}

JSON with indentation:
  template: |
    {{ $v := parseJSON `{"b":[1,{"c":"<"},[]],"a":{},"B":null}` }}{{ toJSONPretty $v }}
    {{ toUnescapedJSONPretty $v }} {{ toJSONPretty 1 }}

infinity in JSON:
  template: |
    {{ divide 0 1.0 | toJSON }}
  fails: true

Sprig's JSON:
  template: |
    {{ $v := sprig_fromJson `{"a":["<",1]}` }}{{ sprig_toJson $v }} {{ sprig_toRawJson $v }} {{ sprig_toPrettyJson $v }} {{ sprig_mustToJson $v }} {{ sprig_mustToRawJson $v }}
    {{ sprig_mustToPrettyJson $v }} {{ sprig_mustFromJson "1" }} {{ sprig_fromJson "{" }} {{ sprig_fromJson "" }} [{{ sprig_toJson (divide 0 1.0) }}]

mustFromJson on empty text:
  template: |
    {{ sprig_mustFromJson "" }}
  fails: true

YAML's words are those of version 1.1:
  template: |
    {{ range parseYAML "[yes, No, on, OFF, y, nO, ~, null, 0x1f, 010, 0o7, 0b11, 1_000, +1, 1e3, .5, 1., 08, .inf, -.INF, 1:30, 2001-01-01, '1', 1.2.3, 18446744073709551615]" }}{{ printf "%T=%v " . . }}{{ end }}

YAML's tags, anchors and merges:
  template: |
    {{ parseYAML "[!!str 1, !!float 1, !!int '2', !!binary aGk=, !own 3]" | printf "%#v" }}
    {{ parseYAML "a: &x {b: 1, c: 1}\nd: {<<: *x, c: 2}\ne: {<<: [{b: 3}, *x]}\nf: *x" }}

YAML's blocks and documents:
  template: |
    {{ $v := parseYAML "# c\na: |\n  x\n  z\nb: >-\n  x\n  z\nc:\n- 1\n- d:\n---\ne: 1" }}{{ toJSON $v.a }} {{ $v.b }} {{ $v.c }} {{ $v.e }} {{ parseYAML "" }} {{ parseYAML "#" }}
    {{ index (parseYAML "{80: http, 443: https}") 443 }} {{ parseYAML "{443: a, 80: b}" }} {{ parseYAML "{443: a, 80: b, x: c}" | toYAML }}

text that is no YAML:
  template: |
    {{ parseYAML "a: [1" }}
  fails: true

toYAML nests lists and maps:
  template: |
    {{ parseJSON `{"l":[[1,2],[],{},{"a":[1],"b":{"c":null}}],"m":{"e":{},"l":[true]}}` | toYAML }}
    {{ toYAML (sprig_list 1 1.5 1e6 (divide 0 1.0) (sprig_concat)) }} {{ toYAML nil }} {{ toYAML "a" }} {{ toYAML (sprig_dict) }}

toYAML sorts keys with their numbers:
  template: |
    {{ sprig_dict "a10" 1 "a2" 1 "B" 1 "_" 1 "1" 1 "a" 1 "a-b" 1 "a02" 1 "é" 1 "n" 1 "" 1 "a: b" 1 "a\nb" 1 (sprig_repeat 129 "k") (sprig_list 1) | toYAML }}

toYAML quotes what would be read as something else:
  template: |
    {{ sprig_list "" "1" "1.0" "1e3" "0x1" "1_0" ".5" "+.inf" "NO" "nO" "null" "~" "1:30" "80:80" "22:22" "2001-01-01" "2001-01-01T01:02:03Z" "1.2.3" "<<" "=" | toYAML }}

toYAML quotes what would be read as syntax:
  template: |
    {{ sprig_list "a: b" "a:b" "a:" ":a" "a #b" "a#b" "- a" "-a" "-" "? a" "?a" "---" " a" "a " "it's" "'a" "\"a" "@a" "a@" "*a" "[a" "a,b" "a[0]" "{a}" "%a" "é" | toYAML }}

toYAML escapes what cannot be printed:
  template: |
    {{ sprig_list "\t" "a\tb" "\x00\x1b\\\"" "\u0085" "\u00a0" "😀" "\x7f" "a\r\nb" "\xff" (sprig_repeat 60 "\xff") | toYAML }}

toYAML writes lines as a block:
  template: |
    {{ sprig_dict "a" "x\ny" "b" "x\n" "c" "x\n\n" "d" " x\ny" "e" "x \ny" "f" "\nx" "g" (sprig_list "x\n\n y" (sprig_dict "h" "x\ny")) | toYAML }}
    {{ toYAML "x\ny" }}

toYAML folds long lines:
  template: |
    {{ $w := sprig_repeat 30 "word " }}{{ sprig_dict "plain" (trimSpace $w) "single" $w "double" (print "\t" $w) "spaces" (sprig_repeat 20 "\tab  c") "deep" (sprig_list (sprig_dict "k" (trimSpace $w))) | toYAML }}

toTOML writes values and then tables:
  template: |
    {{ sprig_dict "z" 1 "f" 1e6 "g" 1e-7 "s" "a\"\n<é\x7f" "n" nil "b" true "e" (sprig_list) "a b" (sprig_list 1 "a") "m" (sprig_dict "k" (sprig_dict "j" 1) "e" (sprig_dict) "v" 1) | toTOML }}

toTOML writes lists of tables:
  template: |
    {{ parseJSON `{"l":[{"a":1},{},{"a":{"b":1}}],"m":{"l":[{"a":1}]},"mixed":[1,{"y":{"z":1},"x":1}],"nested":[[1],[2]]}` | toTOML }}
    {{ toTOML "a" }} {{ parseJSON "[1]" | toTOML }}

nil in a list for TOML:
  template: |
    {{ parseJSON `{"a":[null]}` | toTOML }}
  fails: true
