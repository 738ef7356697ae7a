# The variables that a task gets.

the standard variables:
  sh: vars '^NOMAD_' | grep -vE 'PARENT_CGROUP|CORES'
the names of all standard variables:
  sh: vars '^NOMAD_' | cut -d= -f1
the agent's variables reach a raw_exec task:
  sh: vars '^(FROM_AGENT|HOME|PATH)='
the working directory and the temporary folder:
  sh: pwd; vars '^(TMPDIR|PWD)='
resources:
  task: |
    resources {
      cpu    = 123
      memory = 45
    }
  sh: vars 'NOMAD_(CPU|MEMORY).*LIMIT'
the cores of a task that has none:
  sh: echo "[$NOMAD_CPU_CORES]"
  orch: '[]'
a job's name beside its id:
  job: name = "a name, with spaces"
  sh: vars 'NOMAD_(JOB|ALLOC_NAME|GROUP)'
meta from job to task:
  job: |
    meta {
      a = "job"
      b = "job"
      c = "job"
    }
  group: |
    meta {
      b = "group"
      c = "group"
    }
  task: meta { c = "task" }
  sh: vars NOMAD_META
dashes in a meta key:
  task: meta = { "my-key" = "v" }
  sh: vars NOMAD_META
dots in a meta key:
  task: meta = { "my.key" = "v", "a.b-c.d" = "w" }
  sh: vars 'NOMAD_META.*\.'
a second name that a shell can read:
  task: meta = { "my.key" = "v" }
  group: |
    network {
      port "my-port" { static = 8010 }
    }
  sh: echo "[$NOMAD_META_my_key] [$NOMAD_HOST_IP_my_port]"
  orch: '[v] [127.0.0.1]'
odd characters in a meta key:
  task: meta = { "a b" = "1", "c/d" = "2", "é" = "3", "1st" = "4", "x:y@z" = "5" }
  sh: vars NOMAD_META | grep -v META__=
meta keys that differ in case:
  task: meta = { Mixed = "1", UPPER = "2" }
  sh: vars NOMAD_META
an empty meta value:
  task: meta { empty = "" }
  sh: vars NOMAD_META
meta that names variables:
  task: |
    meta {
      dc    = "${node.datacenter}"
      index = "${NOMAD_ALLOC_INDEX}"
      rack  = "${meta.rack}"
      none  = "${NOTHING}"
      dir   = "${NOMAD_TASK_DIR}"
      agent = "${FROM_AGENT}"
    }
  sh: vars NOMAD_META_[a-z]
meta that names a variable of env:
  task: |
    meta { a = "${OWN}" }
    env { OWN = "own" }
  sh: vars NOMAD_META_a
a meta key that is filled in:
  task: meta = { "k_${NOMAD_ALLOC_INDEX}" = "v" }
  sh: vars NOMAD_META
optional meta that was not sent:
  job: parameterized { meta_optional = ["proxy", "with-dash"] }
  dispatch: '{}'
  task: env { PROXY = "${NOMAD_META_proxy}" }
  sh: echo "[$PROXY] [${NOMAD_META_proxy}]"; vars NOMAD_META
optional meta with a default:
  job: |
    parameterized { meta_optional = ["a", "b"] }
    meta {
      a = "default"
      b = "default"
    }
  dispatch: '{"Meta": {"b": "sent"}}'
  sh: vars NOMAD_META
optional meta that a task also sets:
  job: parameterized { meta_optional = ["a", "b"] }
  task: meta = { a = "task", b = "task" }
  dispatch: '{"Meta": {"b": "sent"}}'
  sh: vars NOMAD_META
a dispatched job's names and payload:
  job: parameterized { payload = "required" }
  task: dispatch_payload { file = "in/payload" }
  dispatch: '{"Payload": "aGVsbG8K"}'
  sh: vars 'NOMAD_(JOB|ALLOC_NAME)'; cat local/in/payload
dispatched meta that holds a reference:
  job: parameterized { meta_required = ["a"] }
  dispatch: '{"Meta": {"a": "${NOMAD_DC}"}}'
  sh: vars NOMAD_META_a
  orch: |
    NOMAD_META_a=${NOMAD_DC}
dashes in a name of env:
  task: env = { "my-name" = "v" }
  sh: vars ^my
dots in a name of env:
  task: env = { "discovery.type" = "single-node", "a.b-c" = "v" }
  sh: vars '^(discovery|a\.b)'
odd characters in a name of env:
  task: env = { "k b" = "1", "k/d" = "2", "ké" = "3", "k:y" = "5", "k[0]" = "6" }
  sh: vars ^k
numbers and truths in env:
  task: env = { K1 = 1, K2 = 1.50, K3 = true, K4 = 1e3, K5 = "" }
  sh: vars '^K[0-9]'
env over a standard variable:
  task: env = { NOMAD_DC = "mine", NOMAD_META_a = "mine", FROM_AGENT = "mine" }
  job: meta { a = "meta" }
  sh: vars '^(NOMAD_DC|NOMAD_META_a|FROM_AGENT)='
env that names the agent's variable:
  task: env = { A = "${FROM_AGENT}", FROM_AGENT_TOO = "x${FROM_AGENT}" }
  sh: vars '^(A|FROM_AGENT_TOO)='
env that names itself:
  task: env { FROM_AGENT = "more:${FROM_AGENT}" }
  sh: vars ^FROM_AGENT
env that names meta:
  job: meta = { "a-b" = "dash", "c.d" = "dot" }
  task: env = { K1 = "${NOMAD_META_a-b}", K2 = "${NOMAD_META_c.d}" }
  sh: vars '^K[0-9]'
env that names the node:
  task: |
    env {
      K1 = "${node.unique.id} ${node.unique.name} ${node.datacenter} ${node.region} ${node.class} ${node.pool}"
      K2 = "${attr.kernel.name} ${attr.cpu.arch} ${attr.unique.hostname} ${attr.unique.network.ip-address}"
      K3 = "${meta.rack} ${meta.with.dot} ${meta.with-dash}"
    }
  sh: vars '^K[0-9]'
env that names what is not there:
  task: env = { K1 = "${NOTHING}", K2 = "${meta.none}", K3 = "${attr.none}", K4 = "${NOMAD_META_none}", K5 = "${node.none}" }
  sh: vars '^K[0-9]'
escapes in env:
  task: env = { K1 = "$${NOMAD_DC}", K2 = "$$${NOMAD_DC}", K3 = "$NOMAD_DC $$ $", K4 = "%%{a}", K5 = "$${NOTHING}", K6 = "$$${NOTHING}" }
  sh: vars '^K[0-9]'
a shell's expansions in env:
  task: env = { K1 = "$${A:-b}", K2 = "$${A:-$${NOMAD_DC}}", K3 = "$${", K4 = "$${ NOMAD_DC }", K5 = "$${}" }
  sh: vars '^K[0-9]'
indexes in env:
  task: env = { K1 = "${attr["kernel.name"]}", K2 = "${meta["rack"]}", K3 = "${env["NOMAD_DC"]}" }
  sh: vars '^K[0-9]'
a name of env that is filled in:
  task: env = { "K_${NOMAD_ALLOC_INDEX}" = "v", "K_${meta.rack}" = "w" }
  sh: vars ^K_
  orch: |
    K_0=v
    K_r1=w
lines and quotes in env:
  task: env { A = "one\ntwo \"three\" \\ é\t" }
  sh: printf '[%s]' "$A"
a port:
  group: |
    network {
      port "http" { static = 8001 }
    }
  sh: vars _http
a mapped port:
  group: |
    network {
      port "http" {
        static = 8002
        to     = 80
      }
    }
  sh: vars _http
a port that is mapped to itself:
  group: |
    network {
      port "http" {
        static = 8003
        to     = -1
      }
    }
  sh: vars _http
a dash in a port's label:
  group: |
    network {
      port "my-port" { static = 8004 }
    }
  task: env = { K1 = "${NOMAD_PORT_my-port}" }
  sh: vars '_my-port|^NOMAD_(HOST_PORT|PORT|IP|ADDR)_my|^K[0-9]'; echo ${NOMAD_PORT_my_port}
either spelling of a label in a reference:
  group: |
    network {
      port "my-port" { static = 8011 }
    }
  task: env = { K1 = "${NOMAD_PORT_my_port}" }
  sh: echo $K1
  orch: 8011
a dot in a port's label:
  group: |
    network {
      port "my.port" { static = 8005 }
    }
  sh: vars '_my\.'
capitals in a port's label:
  group: |
    network {
      port "HTTP" { static = 8006 }
      port "Admin" { static = 8007 }
    }
  sh: vars 'NOMAD.*_(HTTP|Admin|http|admin)'
a port of the task's own:
  task: |
    resources {
      network {
        port "own" { static = 8008 }
      }
    }
  sh: vars '^NOMAD_(HOST_PORT|PORT|IP|IPv4|ADDR)_own'
another task's port:
  group: |
    task "other-task" {
      driver = "raw_exec"
      config { command = "/bin/true" }
      resources {
        network {
          port "theirs" { static = 8009 }
        }
      }
    }
  sh: vars '^NOMAD_(PORT|IP|ADDR)_.*theirs'
more variables for a port of a task:
  task: |
    resources {
      network {
        port "own" { static = 8012 }
      }
    }
  sh: echo "[$NOMAD_HOST_ADDR_own]"
  orch: '[127.0.0.1:8012]'
a template's variables over env:
  task: |
    env = { A = "env", B = "env", C = "${D}" }
    template {
      data        = "A=template\nD=named\nE=$${NOMAD_DC}\nNOMAD_REGION=mine"
      destination = "local/env"
      env         = true
    }
  sh: vars '^([A-E]|NOMAD_REGION)='; echo ${A} ${D}
odd names in a template's variables:
  task: |
    template {
      data        = "k.a=dot\nk/b=slash"
      destination = "local/env"
      env         = true
    }
  sh: vars ^k
what a template sees of the variables:
  task: |
    env = { "a-b" = "dash", "c.d" = "dot" }
    meta = { "e-f" = "meta" }
  template: |
    {{ env "a-b" }}|{{ env "a_b" }}|{{ env "c.d" }}|{{ env "NOMAD_META_e-f" }}|{{ env "NOMAD_META_e_f" }}
    {{ env "meta.with-dash" }}|{{ env "node.class" }}|{{ env "FROM_AGENT" }}|{{ env "NOMAD_TASK_DIR" }}
denied variables:
  config: denied_envvars = ["FROM_*", "OWN"]
  task: env = { OWN = "own", KEPT = "kept" }
  sh: vars '^(FROM_|OWN|KEPT)'
another user's variables:
  task: user = "nobody"
  sh: id -un; vars '^(HOME|USER)='
  orch: |
    nobody
    HOME=/nonexistent
    USER=nobody
the node's attributes:
  task: |
    env {
      K1 = "${attr.cpu.numcores} ${attr.cpu.reservablecores} ${attr.cpu.totalcompute} ${attr.kernel.arch} ${attr.kernel.version}"
      K2 = "${attr.os.name} ${attr.os.cgroups.version} ${attr.nomad.version} ${attr.driver.raw_exec} ${attr.driver.exec}"
      K3 = "${attr.driver.docker} ${attr.driver.docker.version} ${attr.driver.docker.os_type} ${attr.driver.docker.runtimes}"
      K4 = "${attr.driver.docker.bridge_ip}"
    }
  sh: vars '^K[0-9]'
attributes of what orch lacks:
  task: env { A = "${attr.numa.node.count} ${meta.connect.log_level}" }
  sh: echo "$A"
  orch: ${attr.numa.node.count} ${meta.connect.log_level}
a limit above the memory:
  task: |
    resources {
      memory     = 100
      memory_max = 200
    }
  sh: vars NOMAD_MEM
  orch: |
    NOMAD_MEMORY_LIMIT=100
    NOMAD_MEMORY_MAX_LIMIT=200
a sibling's variables:
  group: |
    task "before" {
      driver = "raw_exec"
      lifecycle { hook = "prestart" }
      meta { own = "theirs" }
      config {
        command = "/bin/sh"
        args    = ["-c", "echo $NOMAD_TASK_NAME $NOMAD_META_own >$NOMAD_ALLOC_DIR/data/note"]
      }
    }
  sh: cat ../alloc/data/note; ls ../alloc/logs | sort
