# Sprig's functions.

Sprig's case and trimming:
  template: |
    {{ sprig_upper "aé" }} {{ sprig_lower "AÉ" }} {{ sprig_title "a b-c a_b o'neil 1a" }} {{ sprig_untitle "First Try a-B É" }} {{ sprig_swapcase "This Is a.Test éÉ" }} {{ sprig_hello }}
    [{{ sprig_trim " a " }}] {{ sprig_trimAll "$" "$5$" }} {{ sprig_trimall "a" "aba" }} {{ sprig_trimPrefix "-" "--a" }} {{ sprig_trimSuffix "-" "a--" }}

nospace and initials:
  template: |
    {{ sprig_nospace " a b\tc\n" }} {{ sprig_initials " first try  a-b" }} [{{ sprig_initials "" }}]

snakecase and kebabcase:
  template: |
    {{ range split "," "FirstName,HTTPServer,NoHTTPS,GO_PATH,GO-PATH,a B,  a,fooBar.BazQux,ABc,aBC,a/b,a$B,a__B,fooID2,日本Go,éÉ" }}{{ sprig_snakecase . }} {{ sprig_kebabcase . }} {{ end }}

snakecase with digits:
  template: |
    {{ range split "," "http2xx,HTTP20xOK,Duration2m3s,Bld4Floor3rd,a1,a1b,a12B,1a,1A,ab12cd34,x86_64,utf8String,a1b2C,a.1b,v1.2,a1-2b,A1B2,a$1" }}{{ sprig_snakecase . }} {{ end }}

camelcase:
  template: |
    {{ range split "," "http_server,_complex__case_,some words,GO_PATH,fooBar,a-b,a.b,FOO,a_1b,__a,a__,HTTPServer,aB_CD,FOO_bAR,FOoO,a_ b,AB1C," }}{{ sprig_camelcase . }} {{ end }}

substr and trunc count bytes:
  template: |
    {{ sprig_substr 1 3 "hello" }} {{ sprig_substr -1 2 "hello" }} {{ sprig_substr 2 -1 "hello" }} {{ sprig_substr 2 99 "hello" }} {{ sprig_substr 0 1 "é" }}
    {{ sprig_trunc 2 "hello" }} {{ sprig_trunc -2 "hello" }} {{ sprig_trunc 9 "hello" }} {{ sprig_trunc -9 "hello" }} [{{ sprig_trunc 0 "hello" }}]

substr past the end:
  template: |
    {{ sprig_substr 9 10 "hello" }}
  fails: true

abbrev and abbrevboth:
  template: |
    {{ range sprig_list 3 4 5 11 }}{{ sprig_abbrev . "hello world" }}|{{ end }}
    {{ range $start := sprig_list -1 0 2 5 8 99 }}{{ range sprig_list 6 7 8 10 13 14 }}{{ sprig_abbrevboth $start . "1234 5678 9123" }}|{{ end }}{{ end }}

wrap and wrapWith:
  template: |
    {{ sprig_wrap 5 "aa bb ccccccccc dd  ee\nff gg hhhhhhh" | toJSON }} {{ sprig_wrap 0 "ab c" | toJSON }}
    {{ sprig_wrapWith 5 "|" "aa bb ccccccccc dd" }} {{ sprig_wrapWith 3 "" "  abc def" | toJSON }}

Sprig's indent pads every line:
  template: |
    {{ sprig_indent 2 "a\n\nb\n" }}|{{ sprig_nindent 1 "a" }}|{{ sprig_indent 1 "" }}|

tests on text, and repeat, replace and plural:
  template: |
    {{ sprig_contains "b" "abc" }} {{ sprig_hasPrefix "a" "ab" }} {{ sprig_hasSuffix "a" "ab" }} {{ sprig_repeat 2 "ab" }} {{ sprig_replace " " "-" "a b c" }}
    {{ range sprig_list 0 1 2 }}{{ sprig_plural "one" "many" . }} {{ end }}

quote, squote and cat:
  template: |
    {{ sprig_quote "a\"\n\x00é" 1 nil 1.5 (sprig_list 1) }} {{ sprig_squote "it's" nil 2 }} {{ sprig_cat "a" nil 1 true }} [{{ sprig_quote }}]

Sprig's ways to split:
  template: |
    {{ sprig_splitList "," " a,,b" | toJSON }} {{ sprig_splitList "," "" | toJSON }} {{ sprig_split "$" "a$b" }} {{ (sprig_split "$" "a$b")._1 }} [{{ (sprig_split "$" "a")._1 }}]
    {{ sprig_splitn "$" 2 "a$b$c" }} {{ sprig_splitn "$" 0 "a" }} {{ sprig_splitn "$" -1 "a$b" }} {{ sprig_splitn "" 2 "aéb" }}

join, toStrings and sortAlpha take any value:
  template: |
    {{ $l := sprig_list 10 nil "b" 9 true }}{{ sprig_join "," $l }} {{ sprig_join "," "a" }} [{{ sprig_join "," nil }}] {{ sprig_toStrings $l | toJSON }} {{ sprig_toStrings 1 | toJSON }}
    {{ sprig_sortAlpha $l }} {{ sprig_sortAlpha 1 }} {{ sprig_toString $l }} {{ sprig_toString nil }} {{ sprig_toString 1e6 }}

Sprig turns any value into a number:
  template: |
    {{ range sprig_list "1" "0x1f" "010" "08" "1.0" "1.5" " 1" "1_0" "" true 2.7 -2.7 nil "1e3" "-3.00" "+4" "1." (sprig_list 1) }}{{ sprig_int . }}/{{ sprig_int64 . }}/{{ sprig_float64 . }} {{ end }}
    {{ sprig_atoi "010" }} {{ sprig_atoi "x" }} {{ sprig_toDecimal "0777" }} {{ sprig_toDecimal 17 }} {{ sprig_toDecimal 9 }} {{ printf "%T %T %T" (sprig_int 1) (sprig_int64 1) (sprig_atoi "1") }}

Sprig's whole arithmetic:
  template: |
    {{ sprig_add }} {{ sprig_add 1 "2" 3.9 }} {{ sprig_add1 "1" }} {{ sprig_sub 7 2 }} {{ sprig_mul 2 3 4 }} {{ sprig_div -7 2 }} {{ sprig_mod -7 4 }}
    {{ sprig_max 1 "5" 3 }} {{ sprig_biggest 1 2 }} {{ sprig_min 4 2.5 }} {{ sprig_max 1 }}

Sprig's division by zero:
  template: |
    {{ sprig_div 1 0 }}
  fails: true

Sprig's decimal arithmetic:
  template: |
    {{ sprig_addf 0.1 0.2 }} {{ sprig_addf }} {{ sprig_add1f "1.5" }} {{ sprig_subf 1 0.9 0.05 }} {{ sprig_mulf 1.1 1.1 }} {{ sprig_mulf 1e20 -1e-3 }}
    {{ sprig_divf 1 3 }} {{ sprig_divf -2 3 }} {{ sprig_divf 2 3e10 }} {{ sprig_divf 10 2 4 }} {{ sprig_maxf 1 2.5 }} {{ sprig_minf 1.5 "2" }}

floor, ceil and round:
  template: |
    {{ sprig_floor 1.9 }} {{ sprig_floor -1.1 }} {{ sprig_ceil "1.1" }} {{ sprig_round 123.555555 3 }} {{ sprig_round 2.5 0 }} {{ sprig_round -2.5 0 }} {{ sprig_round -2.2 0 }}
    {{ sprig_round 2.4 0 0.3 }} {{ sprig_round 1250 -2 }} {{ sprig_round 1.005 2 }}

until, untilStep and seq:
  template: |
    {{ sprig_until 3 }} {{ sprig_until -2 }} {{ sprig_until 0 | toJSON }} {{ sprig_untilStep 3 8 2 }} {{ sprig_untilStep 3 0 -2 }} {{ sprig_untilStep 3 0 1 }} {{ sprig_untilStep 0 3 0 }}
    {{ sprig_seq }}|{{ sprig_seq 3 }}|{{ sprig_seq 0 }}|{{ sprig_seq 3 1 }}|{{ sprig_seq 0 2 6 }}|{{ sprig_seq 5 2 0 }}|{{ sprig_seq 5 -2 0 }}|{{ sprig_seq 0 -2 5 }}|{{ sprig_seq 1 2 3 4 }}

default, coalesce and their like:
  template: |
    {{ range sprig_list "" 0 0.0 false nil (sprig_list) (sprig_dict) "a" }}{{ sprig_default "d" . }}/{{ sprig_empty . }} {{ end }}{{ sprig_default "d" }} {{ .a | sprig_default "d" }}
    {{ sprig_coalesce 0 "" "b" }} {{ sprig_coalesce }} {{ sprig_all 1 "a" }} {{ sprig_all 1 "" }} {{ sprig_all }} {{ sprig_any 0 1 }} {{ sprig_any }} {{ sprig_ternary "y" "n" false }}

fail:
  template: |
    {{ if eq (env "UNSET") "" }}{{ sprig_fail "it is not set" }}{{ end }}
  fails: true

types and kinds:
  template: |
    {{ range sprig_list nil true 1 (add 1 1) 1.5 "a" (sprig_list) (sprig_until 1) (sprig_dict) (sprig_toDate "2006" "2020") (sprig_semver "1.0.0") (loop 0) }}{{ sprig_typeOf . }}/{{ sprig_kindOf . }} {{ end }}
    {{ sprig_typeIs "int" 1 }} {{ sprig_kindIs "slice" (split "," "") }} {{ sprig_typeIsLike "semver.Version" (sprig_semver "1.0.0") }} {{ sprig_typeIs "semver.Version" (sprig_semver "1.0.0") }}

deepEqual minds the types:
  template: |
    {{ sprig_deepEqual (sprig_list 1 (sprig_dict "a" nil)) (sprig_list 1 (sprig_dict "a" nil)) }} {{ sprig_deepEqual 2 (add 1 1) }} {{ sprig_deepEqual 1 1.0 }}
    {{ sprig_deepEqual (split "," "a") (sprig_list "a") }} {{ sprig_deepEqual (sprig_concat) (sprig_list) }} {{ sprig_deepEqual (sprig_dict "a" 1) (sprig_dict "b" 1) }}

the ends of a list:
  template: |
    {{ range sprig_list (sprig_list 1 2 3) (split "," "a") (sprig_list) -}}
    {{ sprig_first . }} {{ sprig_last . }} {{ sprig_rest . | toJSON }} {{ sprig_initial . | toJSON }} {{ sprig_mustFirst . }} {{ sprig_mustLast . }} {{ sprig_mustRest . }} {{ sprig_mustInitial . }}
    {{ end }}

adding to a list makes a new one:
  template: |
    {{ $l := sprig_tuple 1 }}{{ sprig_append $l 2 }} {{ sprig_push $l nil }} {{ sprig_prepend $l 0 }} {{ sprig_mustAppend $l $l }} {{ sprig_mustPush $l 2 }} {{ sprig_mustPrepend $l 0 }} {{ $l }}
    {{ sprig_concat $l (split "," "a,b") $l }} {{ sprig_concat (sprig_list) | toJSON }}

filtering a list:
  template: |
    {{ $l := sprig_list 1 "" 1 2 nil "1" 0 }}{{ sprig_uniq $l | toJSON }} {{ sprig_compact $l }} {{ sprig_without $l 1 nil }} {{ sprig_reverse $l }} {{ sprig_has 2 $l }} {{ sprig_has 2.0 $l }} {{ sprig_has 1 nil }}
    {{ sprig_mustUniq $l }} {{ sprig_mustCompact $l }} {{ sprig_mustWithout $l }} {{ sprig_mustReverse $l }} {{ sprig_mustHas "1" $l }}

slice and chunk:
  template: |
    {{ $l := split "," "a,b,c" }}{{ sprig_slice $l }} {{ sprig_slice $l 1 }} {{ sprig_mustSlice $l 1 2 | printf "%#v" }} {{ sprig_slice (sprig_list) 1 }}
    {{ sprig_chunk 2 $l | toJSON }} {{ sprig_mustChunk 9 $l }} {{ sprig_chunk 2 (sprig_list) | toJSON }}

first of what is no list:
  template: |
    {{ sprig_first "abc" }}
  fails: true

dict and its look-ups:
  template: |
    {{ $d := sprig_dict "a" 1 2 nil "c" }}{{ toJSON $d }} {{ sprig_get $d "a" }} [{{ sprig_get $d "x" }}] {{ sprig_hasKey $d "2" }} {{ sprig_hasKey $d "x" }}
    {{ sprig_keys $d (sprig_dict "a" 2) | sprig_sortAlpha }} {{ sprig_values (sprig_dict "a" 1) }} {{ sprig_pluck "a" $d (sprig_dict) (sprig_dict "a" 2) }} {{ sprig_pick $d "a" "x" }} {{ sprig_omit $d "a" "x" }}

set and unset change the map for all who hold it:
  template: |
    {{ $d := sprig_dict "a" 1 }}{{ $outer := sprig_dict "d" $d }}{{ $copy := sprig_deepCopy $outer }}{{ sprig_set $d "b" 2 }} {{ sprig_unset $d "a" }} {{ $outer }} {{ $copy }}
    {{ range $k, $_ := $d }}{{ $_ := sprig_set $d (print $k $k) 0 }}{{ end }}{{ $d }} {{ sprig_mustDeepCopy (sprig_list 1) }}

dig:
  template: |
    {{ $d := parseJSON `{"a":{"b":{"c":1},"n":null}}` }}{{ sprig_dig "a" "b" "c" "d" $d }} {{ sprig_dig "a" "x" "c" "d" $d }} {{ sprig_dig "a" "d" $d }} {{ sprig_dig "a" "n" "d" $d }}

dig through what is no map:
  template: |
    {{ sprig_dig "a" "b" "d" (sprig_dict "a" 1) }}
  fails: true

Sprig's merges:
  template: |
    {{ $a := sprig_dict "a" 0 "b" 1 "m" (sprig_dict "x" 1) }}{{ $b := sprig_dict "a" 2 "b" 2 "m" (sprig_dict "x" 2 "y" 2) }}{{ $c := sprig_dict "a" 3 "b" 0 "c" 3 -}}
    {{ sprig_merge (sprig_deepCopy $a) $b $c }} {{ sprig_mergeOverwrite (sprig_deepCopy $a) $b $c }} {{ sprig_mustMerge (sprig_dict) $c }} {{ sprig_mustMergeOverwrite $a $c }} {{ $a }}

Sprig's encodings:
  template: |
    {{ sprig_b64enc "hi?" }} {{ sprig_b64dec "aGk/" }} {{ sprig_b32enc "hi" }} {{ sprig_b32dec "NBUQ====" }} {{ sprig_b64dec "aGk" }} {{ sprig_b64dec "aG!k" }} {{ sprig_b32dec "!" }}

Sprig's hashes:
  template: |
    {{ sprig_sha1sum "a" }} {{ sprig_sha256sum "a" }} {{ sprig_sha512sum "a" }} {{ sprig_adler32sum "a" }}

paths:
  template: |
    {{ range split "," "/a/b.tar.gz,a/b/,a,/,,.,a/../../b,/../a//./b,a.b/c,.rc" -}}
    {{ sprig_base . }} {{ sprig_dir . }} {{ sprig_clean . }} [{{ sprig_ext . }}] {{ sprig_isAbs . }} {{ sprig_osBase . }} {{ sprig_osDir . }} {{ sprig_osClean . }} [{{ sprig_osExt . }}] {{ sprig_osIsAbs . }}
    {{ end }}

urlParse:
  template: |
    {{ range split " " "https://u:p%40!@h.test:80/a%20b/../c?q=1&r=%20#f%20g mailto:a@b /a/b?c HTTP://[::1]:80 h:80/x //h a/b:c file:///a postgres://u@H/db? redis://:p@h" }}{{ sprig_urlParse . | toUnescapedJSON }}
    {{ end }}

a URL with a bad port:
  template: |
    {{ sprig_urlParse "http://h:x/" }}
  fails: true

urlJoin:
  template: |
    {{ sprig_urlJoin (sprig_dict "scheme" "http" "host" "h:1" "path" "a b/?c;d" "query" "x=1 2" "fragment" "f g?" "userinfo" "u:p%40") }} {{ sprig_urlJoin (sprig_dict "path" "a") }}
    {{ sprig_urlJoin (sprig_dict "scheme" "s" "opaque" "o") }} {{ sprig_urlJoin (sprig_dict "scheme" "file" "path" "/a") }} {{ sprig_urlJoin (sprig_dict "host" "h") }} {{ sprig_urlJoin (sprig_dict "scheme" "s") }}
    {{ sprig_urlParse "https://u@[::1]:1/a?b#c" | sprig_urlJoin }}

the parts of a version:
  template: |
    {{ with sprig_semver "v1.2-beta.1+b7" }}{{ . }} {{ .Major }} {{ .Minor }} {{ .Patch }} {{ .Prerelease }} {{ .Metadata }} {{ .Original }} {{ .String }} {{ toJSON . }} {{ toYAML . }}
    {{ .IncPatch }} {{ .IncMinor }} {{ .IncMajor }} {{ .SetPrerelease "rc" }} {{ .SetMetadata "" }}{{ end }} {{ (sprig_semver "01.2.3").IncPatch }}

versions are compared:
  template: |
    {{ $v := sprig_semver "1.0.0-rc.2" }}{{ range split " " "1.0.0 1.0.0-rc.10 1.0.0-rc.2+x 1.0.0-rc 1.0.0-1 0.9" }}{{ $o := sprig_semver . -}}
    {{ $v.Compare $o }} {{ $v.Equal $o }} {{ $v.LessThan $o }} {{ $v.GreaterThan $o }} {{ $v.LessThanEqual $o }} {{ $v.GreaterThanEqual $o }}
    {{ end }}

text that is no version:
  template: |
    {{ sprig_semver "1.2.3.4" }}
  fails: true

constraints that compare versions:
  template: |
    {{ range $c := split ";" "1.2;=1;=1.2.3;!=1.2;!=1.2.3;>1.2;>1;> 1.2.3;<1.2;<=1.2;<=1;>=1.2;>=1.2.3-0;=>1.2, =<1.3;>1.0 <1.3 || 2;1.2 - 1.3;*;1.x;!=1.2.x;v1.2.*" -}}
    {{ $c }}:{{ range split " " "0.3.0 1.0.0 1.2.0 1.2.3-b 1.2.3 v1.2.9 1.3.0 2.0.0" }}{{ if sprig_semverCompare $c . }} {{ . }}{{ end }}{{ end }}
    {{ end }}

constraints with a tilde or a caret:
  template: |
    {{ range $c := split ";" "~1;~1.2;~1.2.3;~>1.2;~0.0.0;~1.x;^1.2.3;^1.2.3-a;^1.x;^0.2.3;^0.2;^0.0.3;^0.0;^0" -}}
    {{ $c }}:{{ range split " " "0.0.3 0.0.4 0.2.3 0.2.9 0.3.0 1.0.0 1.2.3-b 1.2.3 1.3.0 2.0.0" }}{{ if sprig_semverCompare $c . }} {{ . }}{{ end }}{{ end }}
    {{ end }}

text that is no constraint:
  template: |
    {{ sprig_semverCompare "newer than 1" (env "attr.kernel.version") }}
  fails: true

random numbers and shuffles:
  template: |
    {{ sprig_randInt 5 6 }} {{ $n := sprig_randInt -3 3 }}{{ and (ge $n -3) (lt $n 3) }} {{ sprig_shuffle "héllo" | split "" | sprig_sortAlpha }}
    {{ ne (sprig_randInt 0 999999999999) (sprig_randInt 0 999999999999) }}

bcrypt and htpasswd:
  template: |
    {{ sprig_bcrypt "a" | regexMatch `^\$2a\$10\$[./\w]{53}$` }} {{ sprig_htpasswd "ann" "a" | sprig_trunc 11 }}

AES:
  template: |
    {{ sprig_decryptAES "secretkey" "30tEfhuJSVRhpG97XCuWgz2okj7L8vQ1s6V9zVUPeDQ=" }} {{ sprig_encryptAES "k" "sixteen bytes..." | len }}
    {{ sprig_encryptAES "k" "é" | sprig_decryptAES "k" }} [{{ sprig_encryptAES "k" "" }}{{ sprig_decryptAES "k" "" }}]

derivePassword:
  template: |
    {{ range split " " "long maximum basic" }}{{ sprig_derivePassword 1 . "password" "user" "example.com" }} {{ end }}
