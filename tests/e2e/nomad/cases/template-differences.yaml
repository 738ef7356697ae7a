# Intended differences from Nomad. docs/start/from-nomad.md gives the reasons.

arguments that Go is stricter about:
  template: |
    {{ parseJSON `["a","b"]` | join "-" }} {{ parseJSON "3" | modulo 2 }} {{ eq (parseJSON "1") 1 }} {{ sprig_repeat (add 1 1) "x" }} {{ containsAll (split "," "a") (split "," "a,b") }} {{ parseYAML "a: 1" | toJSON }} {{ index (split "," "a,b") (parseJSON "1") }}
  fails: true
  orch: |
    a-b 1 true xx true {"a":1} b

a field of a key that is absent:
  template: |
    {{ (parseJSON "{}").a.b }}
  fails: true
  orch: |
    <no value>

executeTemplate:
  template: |
    {{ define "t" }}<{{ . }}>{{ end }}{{ executeTemplate "t" "a" | toUpper }}
  fails: true
  orch: |
    <A>

nospace and initials beyond ASCII:
  template: |
    {{ sprig_nospace "a é" }} {{ sprig_initials "élan" }}
  orch: aé é

a password function that cannot do its work:
  template: |
    {{ sprig_htpasswd "a:b" "c" }} {{ sprig_derivePassword 1 "odd" "a" "b" "c" }}
  orch: (failed)

keys and certificates:
  template: |
    {{ sprig_genPrivateKey "ed25519" | len }}
  orch: (failed)

a complex number:
  template: |
    {{ 1i }}
  orch: (failed)

an item where text is wanted:
  variables: {"nomad/jobs/$JOB": {user: app}}
  template: |
    {{ with nomadVar "nomad/jobs/$JOB" }}{{ .user | toUpper }} {{ eq .user "app" }} {{ len .user }}{{ end }}
  fails: true
  orch: APP true 3

an item where Sprig wants a number:
  variables: {"nomad/jobs/$JOB": {port: "8080"}}
  template: |
    {{ with nomadVar "nomad/jobs/$JOB" }}{{ .port | sprig_int }}{{ end }}
  orch: "8080"

a method of a variable outside with:
  variables: {"nomad/jobs/$JOB": {user: app}}
  template: |
    {{ (nomadVar "nomad/jobs/$JOB").Keys }}
  fails: true
  orch: "[user]"

a tab in an env file, and a dash in a name:
  task: |
    template {
      data        = "A=x\ty\nB-C=1"
      destination = "local/env"
      env         = true
    }
  sh: echo "$A" | tr '\t' '+'
  fails: true
  orch: x+y

a group's own service before any task has started:
  group: |
    service {
      name     = "$JOB"
      provider = "nomad"
    }
  template: |
    {{ len (nomadService "$JOB") }}
  orch: "0"
