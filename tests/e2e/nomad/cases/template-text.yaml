# consul-template's functions on text, lists and maps.

case is changed letter by letter:
  template: |
    {{ toUpper "aßéŉ" }} {{ toLower "AİÉΣΑΣ" }} {{ toTitle "hello wor-ld a_b o'neil a.b 1a élan x’y a..b a:b a1b _a a/b a,b HELLO" }}

trimming:
  template: |
    [{{ trimSpace " \t\n\u00a0a b\u2003\r" }}] {{ trim "-é" "é-a-b-é" }} {{ trim "" "a" }} {{ trimPrefix "a" "aab" }} {{ trimSuffix "b" "abb" }} {{ trimPrefix "x" "a" }}

split trims its text first:
  template: |
    {{ split "," " a, b,,c " | toJSON }} {{ split "," " " | toJSON }} {{ split "" "aé" | toJSON }} {{ split "ab" "1ab2" }} {{ split "," "a,b" | join "+" }}

splitToMap leaves out what is no pair:
  template: |
    {{ splitToMap "," ":" " a:1,b,c:1:2, d : 4,a:5 " | toJSON }} {{ splitToMap "," ":" "" | toJSON }} [{{ (splitToMap "," ":" "a:1").b }}]

replaceAll:
  template: |
    {{ replaceAll "." "_" "a.b.c" }} {{ replaceAll "aa" "a" "aaaaa" }} {{ replaceAll "" "-" "aé" }} {{ replaceAll "" "-" "" }} {{ replaceAll "a" "" "aba" }}

indent leaves empty lines empty:
  template: |
    {{ indent 2 "a\n\n b\n" }}|{{ indent 0 "a" }}|{{ indent 2 "" }}|{{ indent 1 "a\r\n\r\n" | toJSON }}

a negative indent:
  template: |
    {{ indent -1 "a" }}
  fails: true

Base64:
  template: |
    {{ base64Encode "a?b>~é" }} {{ base64URLEncode "a?b>~é" }} {{ base64Decode "YT9i\nPn4=\r\n" }} {{ base64URLDecode "YT9iPn7DqQ==" }} {{ base64Decode "aGl=" }} [{{ base64Decode "" }}]

Base64 without its padding:
  template: |
    {{ base64Decode "aGk" }}
  fails: true

output that is not text:
  template: |
    {{ "/u3+7Q==" | base64Decode }} {{ "\xff\x00\xc3" }}

bytes that are not text pass through functions:
  template: |
    {{ $b := "a\xff,\xfeb" }}{{ len $b }} {{ split "," $b | join "+" }} {{ replaceAll "\xff" "-" $b }} {{ base64Encode $b }} {{ md5sum $b }} {{ trimSpace $b }}
    {{ toUpper $b }} {{ toJSON $b }} {{ urlquery $b }} {{ html $b }} {{ regexReplaceAll ".b" "<$0>" $b }} {{ regexReplaceAll "," "" $b }} {{ split "" $b | len }}

hashes:
  template: |
    {{ sha256Hex "a" }} {{ md5sum "a" }} {{ "key" | hmacSHA256Hex "message" }}

in and contains:
  template: |
    {{ in "abc" "b" }} {{ contains "" "a" }} {{ contains "a" (split "," "a,b") }} {{ contains "ab" (split "," "a,b") }} {{ in (sprig_list 1) (add 0 1) }}
    {{ in (parseJSON "[1]") 1 }} {{ in (parseJSON "[1]") 1.0 }} {{ in (sprig_dict "a" 1) "a" }} {{ in nil "a" }} {{ in (sprig_list "1") 1 }}

containsAll and its like:
  template: |
    {{ $has := split "," "a,b" }}{{ range sprig_list (sprig_list) (sprig_list "a") (sprig_list "a" "c") (sprig_list "c") -}}
    {{ containsAll . $has }} {{ containsAny . $has }} {{ containsNone . $has }} {{ containsNotAll . $has }}
    {{ end }}

loop:
  template: |
    {{ range loop 3 }}{{ . }}{{ end }} {{ range $i, $n := loop 5 7 }}{{ $i }}{{ $n }}{{ end }} {{ range loop "2" }}x{{ end }} {{ range loop 3 1 }}x{{ else }}none{{ end }}
    {{ range loop -1 (parseInt "1") }}{{ . }}{{ end }}

the scratch pad:
  template: |
    {{ scratch.Set "a" 1 }}{{ scratch.SetX "a" 2 }}{{ scratch.SetX "b" 3 }}{{ scratch.Get "a" }} {{ scratch.Get "b" }} {{ scratch.Get "c" }} {{ scratch.Key "a" }} {{ scratch.Key "c" }}
    {{ $pad := scratch }}{{ "v" | $pad.Set "k" }}{{ define "t" }}{{ scratch.Get "k" }}{{ end }}{{ template "t" }}

maps on the scratch pad:
  template: |
    {{ scratch.MapSet "m" "z" 1 }}{{ $m := scratch.Get "m" }}{{ scratch.MapSet "m" "y" 2 }}{{ scratch.MapSetX "m" "y" 3 }}{{ scratch.MapValues "m" }} {{ $m }}
    {{ scratch.MapValues "none" | toJSON }} {{ scratch.Set "d" (sprig_dict "a" 1) }}{{ scratch.MapSet "d" "b" 2 }}{{ scratch.Get "d" | toJSON }}

a map set on what is no map:
  template: |
    {{ scratch.Set "a" 1 }}{{ scratch.MapSet "a" "b" 1 }}
  fails: true

explodeMap:
  template: |
    {{ explodeMap (sprig_dict "a/b" 1 "a/c/d" 2 "/e" 3 "f/" 4 "g" 5) | toJSON }}

mergeMap fills in what is absent or empty:
  template: |
    {{ $a := parseJSON `{"a":"","b":0,"c":[1],"d":false,"e":1,"f":{"x":1},"g":{"x":1}}` -}}
    {{ mergeMap $a (parseJSON `{"a":"x","b":1,"c":[2],"d":true,"e":{"y":1},"f":2,"g":{"x":2,"y":2},"h":null,"i":""}`) | toJSON }} {{ $a.a }}

mergeMapWithOverride:
  template: |
    {{ $a := parseJSON `{"a":"x","b":1,"c":[1],"e":1,"f":{"x":1},"g":{"x":1,"z":1},"j":1}` -}}
    {{ mergeMapWithOverride $a (parseJSON `{"a":"","b":0,"c":[],"e":{"y":1},"f":2,"g":{"x":2,"y":2},"h":null,"j":null}`) | toJSON }}

spew:
  template: |
    {{ $v := parseJSON `{"a":[1,"x",null,true]}` }}{{ spew_sdump $v 1 "" (split "," "a,b") (sprig_dict) nil }}
    {{ spew_sprintf "%v %+v %#v %#v %03d" $v "a" $v (split "," "a") 2 }}[{{ spew_dump 1 }}{{ spew_printf "%v" 1 }}]
