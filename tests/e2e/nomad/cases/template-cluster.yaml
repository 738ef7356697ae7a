# What templates read: the task's variables, files, Nomad's variables and services, and the host's addresses.
#
# A case that reads its own service has a prestart task, after which orch registers the service. Until then the
# template blocks by reading a variable that never exists.

env and its like:
  task: |
    env {
      SET   = "a"
      EMPTY = ""
    }
  template: |
    {{ env "SET" }} [{{ env "UNSET" }}] {{ envOrDefault "UNSET" "d" }} [{{ envOrDefault "EMPTY" "d" }}] {{ mustEnv "SET" }}
    {{ env "NOMAD_TASK_NAME" }} {{ env "node.datacenter" }} {{ env "meta.rack" }} {{ env "attr.kernel.name" }} {{ env "node.class" }}

mustEnv on what is not set:
  template: |
    {{ mustEnv "UNSET" }}
  fails: true

a variable's items:
  variables: {"nomad/jobs/$JOB": {user: app, with-dash: a b, Keys: hidden}}
  template: |
    {{ with nomadVar "nomad/jobs/$JOB" -}}
    {{ .user }} {{ .user.Key }} {{ .user.Value | toUpper }} {{ .user.String }} {{ index . "with-dash" }} {{ index . "Keys" }} [{{ .absent }}] {{ len . }}
    {{ . }} {{ .Keys }} {{ .Values }} {{ .Tuples }} {{ .ItemsMap }} {{ range .Tuples }}{{ .K }}={{ .V }};{{ end }} {{ range $k, $v := . }}{{ $k }}={{ $v }};{{ end }}
    {{- end }}

an item is true even if it is empty:
  variables: {"nomad/jobs/$JOB": {empty: "", user: app}}
  template: |
    {{ with nomadVar "nomad/jobs/$JOB" -}}
    {{ if .empty }}y{{ else }}n{{ end }} {{ if .absent }}y{{ else }}n{{ end }} {{ if .empty.Value }}y{{ else }}n{{ end }} {{ if .absent.Value }}y{{ else }}n{{ end }}
    [{{ .empty | sprig_default "d" }}] [{{ .absent.Value | sprig_default "d" }}] [{{ or .absent "d" }}]
    {{- end }}

items in print and in formats:
  variables: {"nomad/jobs/$JOB": {user: app, pass: "a\"<b"}}
  template: |
    {{ with nomadVar "nomad/jobs/$JOB" -}}
    {{ printf "%s %q %5v %x" .user .pass .user .user }} {{ print .user .user }} {{ .pass | urlquery }} {{ .pass | sprig_quote }} {{ .user | sprig_toString }}
    {{ toJSON . }} {{ toJSON .pass }} {{ toJSON .absent }} {{ toJSON .Tuples }} {{ toJSONPretty .Keys }}
    {{ toYAML . }}
    {{ toTOML . }}
    {{ toYAML .ItemsMap }}
    {{ toTOML .ItemsMap }}
    {{ printf "%T %T %T %T %T %T %T" . .user .Tuples .ItemsMap .Metadata .Parent .Metadata.CreateTime }}
    {{- end }}

a variable's parent has its items:
  variables: {"nomad/jobs/$JOB": {user: app}}
  template: |
    {{ with nomadVar "nomad/jobs/$JOB" -}}
    {{ .Parent.Items.user }} {{ .Parent.Items.Keys }} {{ .Parent.Path }} {{ .Parent.Metadata }} {{ .user.Parent.Items.user.Value }} {{ .user.Metadata.Namespace }}
    {{ toJSON .Parent | regexReplaceAll `:\d+` ":0" }}
    {{- end }}

a variable's metadata:
  variables: {"nomad/jobs/$JOB": {user: app}}
  template: |
    {{ with nomadVar "nomad/jobs/$JOB" }}{{ with .Metadata -}}
    {{ . }} {{ .String }} {{ .Path }} {{ .Namespace }} {{ eq .CreateIndex .ModifyIndex }} {{ gt .CreateTime 0 }} {{ gt .ModifyTime.Time.Year 2000 }}
    {{ print .CreateTime | regexMatch `^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)? [+-]\d{4} \S+$` }} {{ .CreateTime.Time.Format "2006" | len }}
    {{ toJSON . | regexReplaceAll `:\d+` ":0" }}
    {{ toYAML . | regexReplaceAll `: \d+` ": 0" }}
    {{- end }}{{ end }}

a field that an item does not have:
  variables: {"nomad/jobs/$JOB": {user: app}}
  template: |
    {{ with nomadVar "nomad/jobs/$JOB" }}{{ .user.value }}{{ end }}
  fails: true

the forms of a variable's path:
  variables: {"nomad/jobs/$JOB": {user: app}}
  template: |
    {{ range split " " "/nomad/jobs/$JOB/ nomad/jobs/$JOB@default nomad/jobs/$JOB@default.global" }}{{ with nomadVar . }}{{ .user }} {{ end }}{{ end }}
    {{ nomadVarExists "nomad/jobs/$JOB" }} {{ nomadVarExists "nomad/jobs/$JOB/g" }} {{ nomadVarExists "" }} {{ with nomadVar "" }}x{{ else }}none{{ end }}

lists of variables:
  variables: {"nomad/jobs/$JOB": {a: "1"}, "nomad/jobs/$JOB/g/t": {b: "2"}}
  template: |
    {{ nomadVarList "nomad/jobs/$JOB" }} {{ nomadVarListSafe "nomad/jobs/$JOB/@default.global" }} {{ nomadVarList "nomad/jobs/$JOB/x" | toJSON }}
    {{ range nomadVarList "nomad/jobs/$JOB@default" }}{{ .Namespace }} {{ with nomadVar .Path }}{{ . }} {{ end }}{{ end }}

the fields of a service:
  group: &service |
    service {
      name     = "$JOB"
      provider = "nomad"
      address  = "10.1.2.3"
      tags     = ["z", "a", "k=v.w"]
    }
    task "first" {
      driver = "raw_exec"
      lifecycle {
        hook = "prestart"
      }
      config {
        command = "/bin/true"
      }
    }
  template: |
    {{ if not (nomadService "$JOB") }}{{ nomadVar "nomad/jobs/$JOB/g" }}{{ end -}}
    {{ range nomadService "$JOB" }}{{ .ID }} {{ .Name }} {{ .Node }} {{ .Address }} {{ .Port }} {{ .Datacenter }} {{ .Tags }} {{ .JobID }} {{ .AllocID }}
    {{ . }} {{ printf "%+v %T %T" . . .Tags }} {{ .Tags | join "," }} {{ .Tags | contains "a" }}{{ end }}
    {{ nomadService "$JOB" | toJSON }}
    {{ nomadService "$JOB" | toYAML }}

the forms of a service's query:
  group: *service
  template: |
    {{ if not (nomadService "$JOB") }}{{ nomadVar "nomad/jobs/$JOB/g" }}{{ end -}}
    {{ range split " " "$JOB@global a.$JOB k=v.w.$JOB b.$JOB a.$JOB@global absent" }}{{ len (nomadService .) }} {{ end }}{{ nomadService "absent" | toJSON }}
    {{ len (nomadService 1 (env "NOMAD_ALLOC_ID") "$JOB") }} {{ len (nomadService 3 "key" "a.$JOB") }}

the list of services, and groups of them:
  group: *service
  template: |
    {{ if not (nomadService "$JOB") }}{{ nomadVar "nomad/jobs/$JOB/g" }}{{ end -}}
    {{ $own := sprig_list }}{{ range nomadServices "@global" }}{{ if eq .Name "$JOB" }}{{ $own = sprig_append $own . }}{{ end }}{{ end -}}
    {{ if not $own }}{{ nomadVar "nomad/jobs/$JOB/g" }}{{ end }}{{ range $own }}{{ . }} {{ toJSON . }}{{ end }}
    {{ range $tag, $all := nomadService "$JOB" | byTag }}{{ $tag }}:{{ range $all }}{{ .Address }}{{ end }} {{ end }}{{ (nomadService "$JOB" | byTag).absent }}
    {{ range $port, $all := nomadService "$JOB" | byPort }}{{ $port }}:{{ len $all }}{{ end }}

a field that a service does not have:
  group: *service
  template: |
    {{ if not (nomadService "$JOB") }}{{ nomadVar "nomad/jobs/$JOB/g" }}{{ end }}{{ range nomadService "$JOB" }}{{ .Prot }}{{ end }}
  fails: true

a filter that only Consul's services take:
  template: |
    {{ nomadService "db|any" }}
  fails: true

a count without a key:
  template: |
    {{ nomadService 1 "db" }}
  fails: true

sockaddr's attributes:
  template: |
    {{ range split " " "string type address host binary hex octets uint32 mask_bits netmask network broadcast first_usable last_usable size port name flags" -}}
    {{ . }}={{ sockaddr (printf "GetAllInterfaces | include `name` `^lo$` | include `type` `IPv4` | attr %q" .) }}
    {{ end }}

sockaddr's stages:
  template: |
    {{ range split ";" "sort `-address`;sort `-name,address`;sort `size`;unique `name`;offset 1;offset -1;limit 1;include `rfc` `1918`;exclude `size` `32`;include `flags` `up|loopback`;include `flag` `forwardable`;include `network` `10.99.2.0/24`;exclude `address` `^127`;math `address` `+300`;math `network` `-2`;math `mask` `16`" -}}
    {{ . }}: {{ sockaddr (printf "GetAllInterfaces | include `name` `^(lo|own)$` | include `type` `ipv4` | %s | join `string` ` `" .) }}
    {{ end }}{{ sockaddr "GetInterfaceIP `own`" }} [{{ sockaddr "GetInterfaceIP `lo`" }}] [{{ sockaddr "GetPublicIP" }}]

a stage that sockaddr does not have:
  template: |
    {{ sockaddr "GetAllInterfaces | first | attr `name`" }}
  fails: true
