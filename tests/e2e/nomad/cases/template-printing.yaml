# Go's numbers, and the verbs of printf.

floats print with an exponent from a million on:
  template: |
    {{ 100000.0 }} {{ 999999.5 }} {{ 1e6 }} {{ 1234567.0 }} {{ 0.0001 }} {{ 0.00001 }} {{ 1e100 }} {{ 0.1 | add 0.2 }} {{ -0.0 }} {{ 5e-324 }}
    {{ divide 0 1.0 }} {{ divide 0 -1.0 }} {{ divide 0.0 0.0 }} {{ multiply -1 0.0 }}

verbs for whole numbers:
  template: |
    {{ printf "%d %b %o %O %x %X %c %q %U %v" 233 5 8 8 255 255 233 233 233 -1 }}
    {{ printf "%#b %#o %#x %#X %#U %+q %#v %x %c %q" 5 8 255 255 233 233 (parseUint "3") -255 -1 10 }}

flags and widths for whole numbers:
  template: |
    {{ printf "[%5d] [%-5d] [%05d] [%+d] [% d] [%+05d] [%.3d] [%6.3d] [%06.3d] [%-05d] [%.0d] [%#06x] [%+v] [%04v]" 1 1 -1 1 1 1 5 5 5 5 0 255 1 7 }}

verbs for floats:
  template: |
    {{ printf "%f %F %e %E %g %G %v %x %X %b" 1.5 1.5 1234.5 1234.5 1e-7 1e-7 2.0 1.5 255.0 1.5 }}
    {{ printf "%.0f %.0f %.1f %.2e %.3g %.3g %.10g %.0g %.2v %.1x %.20f" 0.5 1.5 0.25 12345.0 1234.0 0.00012345 1e9 15.0 3.14159 1.03 0.1 }}

flags and widths for floats:
  template: |
    {{ printf "[%8.2f] [%-8.2f] [%08.2f] [%+.1f] [% .1f] [%08v] [%#g] [%#.0f] [%#.3g] [%#.0e] [%#v]" 1.5 1.5 -1.5 1.5 1.5 -1.5 1.0 2.0 100.0 3.0 1.0 }}
    {{ $inf := divide 0 1.0 }}{{ printf "[%06f] [% f] [%+f] [%5.1f] [%G]" $inf $inf (divide 0.0 0.0) (divide 0.0 0.0) $inf }}

verbs for text:
  template: |
    {{ printf "[%5s] [%-5s] [%05s] [%.2s] [%5.1s] [%v] [%#v] [%x] [% X] [%#x] [%# x] [%.1x]" "é" "é" "a" "éèa" "ab" "a" "a" "ab" "ab" "ab" "ab" "ab" }}
    {{ printf "%q %+q %#q %#q %q %8q" "é\n\"\x00\x7f\xff\u00a0\u200b😀" "é😀" "a\"" "a`" "\a\b\f\r\t\v\\'" "a" }}

verbs for lists and maps:
  template: |
    {{ $l := split "," "a,b" }}{{ $m := parseJSON `{"b":[1,null],"a":"x"}` }}{{ printf "%v %s %q %3s %#v %x %d" $l $l $l $l $l $l $l }}
    {{ printf "%v %+v %#v %s %q" $m $m $m $m $m }} {{ printf "%03d %#v" (sprig_until 2) (sprig_concat) }}

a verb that does not fit its value:
  template: |
    {{ printf "%d %s %t %f %z %d %s %v %5t %p" "a" 1 1 1 1 1.5 nil nil true 1 }} {{ printf "%d" (parseJSON "3") }} {{ printf "%5d" "a" }}

too few and too many values for a format:
  template: |
    {{ printf "%d %s" 1 }}|{{ printf "%d" 1 2 "a" nil }}|{{ printf "100%" }}|{{ printf "%%%5%" }}|{{ printf "%!" }}|{{ printf "%é" 1 }}

widths and values picked by their place:
  template: |
    {{ printf "%[2]d %[1]d %d" 1 2 }}|{{ printf "%*d|%-*d|%*d|%.*f" 3 1 3 1 -3 1 1 2.25 }}|{{ printf "%[3]*.[2]*[1]f" 1.0 2 6 }}
    {{ printf "%[3]d %[0]d %[x]d" 1 }}|{{ printf "%*d" "a" 1 }}|{{ printf "%.*d" "a" 1 }}|{{ printf "%[1]2d" 1 }}|{{ printf "%.f" 2.5 }}

the names of types:
  template: |
    {{ printf "%T %T %T %T %T %T %T" nil true "a" (index "a" 0) (parseInt "1") (parseUint "1") (len "") }}
    {{ printf "%T %T %T %T %T %T" (split "," "") (parseJSON "[]") (parseJSON "{}") (parseYAML "a: 1") (splitToMap "," "=" "") (loop 0) }}

divide keeps the fraction of a parsed number:
  template: |
    {{ "3" | parseJSON | divide 2 }} {{ 3 | divide 2 }} {{ -7 | divide 2 }} {{ 3.0 | divide 2 }} {{ "3" | parseYAML | divide 2 }}

the piped value is the left side:
  template: |
    {{ 7 | subtract 2 }} {{ 7 | modulo 4 }} {{ -7 | modulo 4 }} {{ 1 | add 2.5 }} {{ 2 | multiply 3 }} {{ 0.5 | subtract 2 }}

the types that arithmetic gives:
  template: |
    {{ $u := parseUint "5" }}{{ printf "%T %T %T %T %T" (add 1 1) (add 1 1.0) (add $u 1) (add $u $u) (modulo $u $u) }} {{ subtract 6 $u }}
    {{ parseUint "1" | subtract $u }} {{ add 1 9223372036854775807 }} {{ multiply 4294967296 4294967296 }}

minimum and maximum give one of their arguments:
  template: |
    {{ minimum 2 3 }} {{ maximum 2 3.5 }} {{ minimum -1 (parseUint "1") }} {{ printf "%T %T %T" (maximum 2 1.5) (maximum 1 1.0) (minimum 1.0 1) }}

a division by zero:
  template: |
    {{ 1 | divide 0 }}
  fails: true

arithmetic on text:
  template: |
    {{ env "NOMAD_ALLOC_INDEX" | add 1 }}
  fails: true

numbers and truths from text:
  template: |
    {{ parseInt "-012" }} {{ parseInt "+1" }} {{ parseInt "" }} {{ parseUint "18446744073709551615" }} {{ parseUint "" }}
    {{ range split "," "1.5,1e3,.5,5.,0x1p2,inf,-Infinity,nan,1_0" }}{{ parseFloat . }} {{ end }}{{ parseFloat "" }}
    {{ range split "," "1,t,T,TRUE,true,True,0,f,F,FALSE,false,False," }}{{ parseBool . }} {{ end }}

text that is no whole number:
  template: |
    {{ parseInt "1.0" }}
  fails: true

a float that is too large:
  template: |
    {{ parseFloat "1e999" }}
  fails: true

text that is no truth:
  template: |
    {{ parseBool "yes" }}
  fails: true
