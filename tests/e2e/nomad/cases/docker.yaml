# What a container sees.

a container's variables:
  driver: docker
  sh: vars . | grep -vE 'PARENT_CGROUP|CORES|^HOSTNAME='
a container's folders:
  driver: docker
  task: user = "1234"
  sh: id; pwd; for folder in /local /secrets /alloc /alloc/data /alloc/tmp; do touch $folder/file && echo $folder; done
an image's entrypoint and command:
  driver: docker
  config: image = "$ENTRY_IMAGE"
an image's entrypoint with args:
  driver: docker
  config: |
    image = "$ENTRY_IMAGE"
    args  = ["arg"]
an image's entrypoint with empty args:
  driver: docker
  config: |
    image   = "$ENTRY_IMAGE"
    command = ""
    args    = []
an empty entrypoint:
  driver: docker
  config: |
    image      = "$ENTRY_IMAGE"
    entrypoint = []
  sh: echo plain; pwd; vars FROM_IMAGE
an empty entrypoint keeps the image's command:
  driver: docker
  config: |
    image      = "$ENTRY_IMAGE"
    entrypoint = []
an entrypoint of one empty word:
  driver: docker
  config: |
    image      = "$ENTRY_IMAGE"
    entrypoint = [""]
  sh: echo plain
an entrypoint drops the image's command:
  driver: docker
  config: |
    image      = "$ENTRY_IMAGE"
    entrypoint = ["/bin/sh", "-c", "echo $# $0 >/alloc/data/printed"]
an empty variable over the image's:
  driver: docker
  config: |
    image      = "$ENTRY_IMAGE"
    entrypoint = [""]
    work_dir   = ""
  task: env { FROM_IMAGE = "" }
  sh: pwd; vars FROM_IMAGE
a container's empty options:
  driver: docker
  config: |
    cap_add     = []
    cap_drop    = []
    dns_servers = []
    volumes     = []
    shm_size    = 0
    pids_limit  = 0
    labels {}
    logging {}
  sh: grep ^CapEff /proc/self/status; grep -o 'shm.*size=[0-9]*k' /proc/mounts
a container's capabilities:
  driver: docker
  config: |
    cap_drop = ["ALL"]
    cap_add  = ["CAP_CHOWN", "kill"]
  sh: grep ^CapEff /proc/self/status
a container's names:
  driver: docker
  config: |
    hostname           = "${NOMAD_TASK_NAME}-${meta.rack}"
    dns_servers        = ["10.99.1.1"]
    dns_search_domains = ["${node.datacenter}.test"]
    dns_options        = ["ndots:2"]
    extra_hosts        = ["db:10.99.1.2"]
  sh: hostname; grep -E '^[a-z]' /etc/resolv.conf; grep db /etc/hosts
a container's limits:
  driver: docker
  config: |
    shm_size = 1048576
    ulimit {
      nofile = "100:200"
      nproc  = 300
    }
    sysctl = { "net.core.somaxconn" = "512" }
    group_add = ["77"]
    oom_score_adj = 5
  sh: ulimit -Sn; ulimit -Hn; ulimit -u; cat /proc/sys/net/core/somaxconn /proc/self/oom_score_adj; id -G; grep -o 'shm.*size=[0-9]*k' /proc/mounts
an empty ulimit:
  driver: docker
  config: ulimit { nofile = "" }
  fails: true
  sh: ulimit -n
a container's volumes:
  driver: docker
  config: |
    volumes = ["local/out:/etc/one:ro", "local:/two", "../alloc/data:/three", "new:/four"]
    mount {
      type   = "bind"
      source = "local/out"
      target = "/five"
    }
    mount {
      type   = "tmpfs"
      target = "/six"
    }
  template: text
  sh: cat /etc/one /two/out /five; ls -d /three/printed /four /six; grep -E ' /(etc/one|two|five) ' /proc/mounts | cut -d' ' -f2,4 | cut -d, -f1 | sort
a container's host volume:
  driver: docker
  group: |
    volume "v" {
      type      = "host"
      source    = "data"
      read_only = true
    }
  task: |
    volume_mount {
      volume      = "v"
      destination = "/etc/${meta.rack}"
    }
  sh: cat /etc/r1/file; touch /etc/r1/more 2>/dev/null || echo refused
a volume in the place of a container's own folder:
  driver: docker
  config: volumes = ["local/sub:/local"]
  task: |
    template {
      data        = "text"
      destination = "local/sub/file"
    }
  sh: ls /local
  fails: true
a container's read-only root:
  driver: docker
  config: readonly_rootfs = true
  sh: touch /file 2>/dev/null || echo refused; touch /local/file && echo wrote
a variable in a container's switch:
  driver: docker
  config: |
    readonly_rootfs = "${NOMAD_META_closed}"
    shm_size        = "${NOMAD_META_bytes}"
  task: meta = { closed = "true", bytes = "2097152" }
  sh: touch /file 2>/dev/null || echo refused; grep -o 'shm.*size=[0-9]*k' /proc/mounts
  orch: (failed)
a container's port:
  driver: docker
  group: |
    network {
      port "my-port" {
        static = 8030
        to     = 80
      }
    }
  config: ports = ["my-port"]
  sh: vars '_my-port|^NOMAD_(HOST_PORT|PORT|IP|ADDR)_my'
a container's older port_map:
  driver: docker
  task: |
    resources {
      network {
        port "db" { static = 8031 }
      }
    }
  config: port_map { db = 6379 }
  sh: vars '^NOMAD_(HOST_PORT|PORT|IP|IPv4|ADDR)_db'
a container's payload and secrets:
  driver: docker
  job: parameterized { payload = "required" }
  task: |
    user = "1234"
    dispatch_payload { file = "in" }
    template {
      data        = "text"
      destination = "secrets/a"
    }
  dispatch: '{"Payload": "aGVsbG8K"}'
  sh: cat /local/in /secrets/a; stat -c %a /secrets/a
the owner of a container's templates:
  driver: docker
  task: |
    user = "1234"
    template {
      data        = "text"
      destination = "local/conf/a"
    }
  sh: stat -c '%a %u' /local/conf /local/conf/a
  orch: |
    755 1234
    644 1234
a container's terminal and init:
  driver: docker
  config: |
    tty         = true
    interactive = true
    init        = true
  sh: test -t 0 && echo terminal; cat /proc/1/comm; vars ^TERM
a container's empty texts:
  driver: docker
  config: |
    hostname      = ""
    pid_mode      = ""
    ipc_mode      = ""
    runtime       = ""
    mac_address   = ""
    cpuset_cpus   = ""
    volume_driver = ""
    load          = ""
    security_opt  = []
    group_add     = []
    mounts        = []
    devices       = []
    ports         = []
    auth {}
    ulimit {}
    sysctl {}
    healthchecks {}
  sh: echo ran
an empty pull timeout:
  driver: docker
  config: image_pull_timeout = ""
  sh: echo ran
a container's empty word in args:
  driver: docker
  config: |
    command = "/bin/sh"
    args    = ["-c", "echo $# >/alloc/data/printed", "", "", "a"]
a container's empty DNS over the group's:
  driver: docker
  group: |
    network {
      dns { servers = ["10.99.1.1"] }
    }
  config: dns_servers = []
  sh: grep ^nameserver /etc/resolv.conf
a container's volume from NOMAD_TASK_DIR:
  driver: docker
  template: text
  config: volumes = [".${NOMAD_TASK_DIR}/out:/etc/out", "./local/out:/etc/too"]
  sh: cat /etc/out /etc/too
a container's variables with odd names:
  driver: docker
  task: env = { "a.b" = "dot", "c-d" = "dash", E = "" , F = "x=y" }
  sh: vars '^(a\.b|c-d|E|F)='
a container's DNS beside the group's:
  driver: docker
  group: |
    network {
      dns {
        servers  = ["10.99.1.1"]
        searches = ["group.test"]
      }
    }
  config: dns_servers = ["10.99.2.1"]
  sh: grep '^[a-z]' /etc/resolv.conf | sort
  orch: |
    nameserver 10.99.2.1
    search group.test
a container's memory and CPU:
  driver: docker
  config: cpu_hard_limit = true
  task: |
    resources {
      cpu    = 5000
      memory = 64
    }
  sh: cd /sys/fs/cgroup; cat memory/memory.limit_in_bytes cpu/cpu.shares cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us memory.max cpu.max 2>/dev/null; true
a container's older mounts:
  driver: docker
  config: |
    mounts = [{ type = "tmpfs", target = "/a", tmpfs_options = { size = 1048576 } }, { type = "bind", source = "local", target = "/b", readonly = true }]
  sh: grep -E ' /[abc] ' /proc/mounts | cut -d' ' -f2,4 | cut -d, -f1 | sort
a container's relative working directory:
  driver: docker
  config: work_dir = "local"
  sh: pwd
  fails: true
a container's volume with a relative target:
  driver: docker
  group: |
    volume "v" {
      type   = "host"
      source = "data"
    }
  task: |
    volume_mount {
      volume      = "v"
      destination = "data"
    }
  sh: cat /data/file
  fails: true
  orch: |
    in the volume
a container's user writes beside its logs:
  driver: docker
  task: user = "1234"
  sh: echo own >/alloc/logs/own.log && echo wrote
