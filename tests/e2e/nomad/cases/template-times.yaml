# Go's times, layouts and durations.

timestamp:
  template: |
    {{ timestamp | regexReplaceAll `\d` "0" }} {{ timestamp "unix" | len }} {{ timestamp "MST Z07:00 -0700" }} [{{ timestamp "" }}] {{ timestamp "x" }}

the parts of a date in a layout:
  template: |
    {{ $t := sprig_toDate "2006-01-02T15:04:05Z07:00" "2021-03-04T05:06:07Z" }}{{ $t.Format "2006 06 January Jan 01 1 Monday Mon 02 _2 2 002 __2 _2006 Janet Month" }}

the parts of a clock in a layout:
  template: |
    {{ range split " " "00:06:07.120 12:00:00.000 17:06:07.001" }}{{ (sprig_toDate "15:04:05.000" .).Format "15 03 3 04 4 05 5 PM pm .0 ,000 .000000000 .9 .999 .999999999 .001" }}
    {{ end }}

zones in a layout:
  template: |
    {{ range split " " "Z +05:30 -08:00" }}{{ (sprig_toDate "2006Z07:00" (print 2020 .)).Format "Z07 Z0700 Z07:00 Z070000 Z07:00:00 -07 -0700 -07:00 -07:00:00 MST" }}
    {{ end }}

how a time prints:
  template: |
    {{ $t := sprig_toDate "2006-01-02T15:04:05Z07:00" "2020-03-04T05:06:07.12+02:00" }}{{ $t }} {{ $t.UTC }} {{ $t.String }} {{ toJSON $t }} {{ toYAML $t }}
    {{ toTOML (sprig_dict "t" $t) }} {{ printf "%T %q %#v" $t $t $t.UTC }} {{ sprig_list $t }} {{ sprig_toDate "2006" "x" }} {{ (sprig_toDate "2006" "x").IsZero }}

times are read by many layouts:
  template: |
    {{ define "read" }}{{ (sprig_toDate (index . 0) (index . 1)).Format "2006-01-02 15:04:05.999 MST" }}
    {{ end }}{{ range split ";" "Mon Jan _2 15:04:05 2006|Wed mar  4 5:06:07,5 2020;02 January 06 3:04PM|04 MARCH 69 12:06AM;2006 002|2020 366;1/2/06|3/4/68;15:04|03:04;2006 MST|2020 CEST;2006 MST|2020 GMT+2;2006 -0700 MST|2020 +0100 CET;20060102|20200304" }}{{ template "read" split "|" . }}{{ end }}

times that cannot be read are the zero time:
  template: |
    {{ range split ";" "2006-01-02|2021-02-29;2006-01-02|2021-2-3;15:04|24:00;2006|2020x;03|13;2006 002|2021 366;05.000|01.5;2006 MST|2020 ab" }}{{ $p := split "|" . }}{{ (sprig_toDate (index $p 0) (index $p 1)).IsZero }} {{ end }}

mustToDate on what is no time:
  template: |
    {{ sprig_mustToDate "2006-01-02" "2021-02-29" }}
  fails: true

the parts of a time:
  template: |
    {{ with sprig_mustToDate "2006-01-02T15:04:05Z07:00" "2020-03-04T05:06:07.012345678-01:00" -}}
    {{ .Year }} {{ .Month }} {{ printf "%d %02d" .Month .Weekday }} {{ .Month.String }} {{ .Day }} {{ .Weekday }} {{ .YearDay }} {{ .Hour }} {{ .Minute }} {{ .Second }} {{ .Nanosecond }}
    {{ .Unix }} {{ .UnixMilli }} {{ .UnixMicro }} {{ .UnixNano }} {{ sprig_unixEpoch . }} {{ .UTC.Location }} {{ .Local.Location }} {{ .IsDST }} {{ (.In .UTC.Location).Hour }} {{ eq .Month 3 }}
    {{- end }}

reckoning with times:
  template: |
    {{ $t := sprig_toDate "2006-01-02T15:04:05Z07:00" "2020-01-31T05:36:30Z" }}{{ $u := $t.Add 1500000000 }}{{ $u }} {{ $t.AddDate 0 1 0 }} {{ $t.AddDate -1 13 -31 }}
    {{ $u.Sub $t }} {{ $t.Before $u }} {{ $t.After $u }} {{ $t.Equal $t.Local }} {{ $t.Compare $u }} {{ $t.Truncate 3600000000000 }} {{ $t.Round 60000000000 }}

mustDateModify:
  template: |
    {{ $t := sprig_toDate "2006Z07" "2020Z" }}{{ range split " " "1h -1.5h +1h30m15.5s 300ms 2us 2µs 1ns 0 .5m" }}{{ ($t | sprig_mustDateModify .).Sub $t }} {{ end }}{{ sprig_must_date_modify "24h" $t }}

a duration in days:
  template: |
    {{ sprig_toDate "2006" "2020" | sprig_mustDateModify "1d" }}
  fails: true

the methods of a duration:
  template: |
    {{ $t := sprig_toDate "2006Z07" "2020Z" }}{{ with $t.Sub (sprig_mustDateModify "1h30m0.5s" $t) }}{{ .Hours }} {{ .Minutes }} {{ .Seconds }} {{ .Milliseconds }} {{ .Microseconds }} {{ .Nanoseconds }}
    {{ .Abs }} {{ .Round 1000000000 }} {{ .Truncate 3600000000000 }} {{ .String }} {{ toJSON . }} {{ toYAML . }} {{ printf "%d %T" . . }}{{ end }}

duration, durationRound and ago:
  template: |
    {{ sprig_duration "95" }} {{ sprig_duration (add 0 3600) }} {{ sprig_duration 95 }} {{ sprig_duration "x" }} {{ sprig_ago "x" }} {{ sprig_ago 0 | regexMatch `^\d{6}h\d+m\d+s$` }}
    {{ range sprig_list "2h10m5s" "2400h" "1s" "60s" "61s" "24h" "25h" "9000h" "-3m1s" "x" 5 (add 0 5000000000) }}{{ sprig_durationRound . }} {{ end }}

Sprig's clock is left out:
  template: |
    {{ sprig_now }}
  fails: true
