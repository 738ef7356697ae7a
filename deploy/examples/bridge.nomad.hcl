# Two copies of a server on port 8080, each with a network of its own, and a task that finds it on localhost.
# It needs a node that runs as root, with iproute2 and iptables.
job "bridge" {
  group "web" {
    count = 2

    network {
      mode = "bridge"
      port "http" {
        to = 8080
      }
    }

    service {
      name     = "bridge"
      provider = "nomad"
      port     = "http"
      check {
        type     = "tcp"
        interval = "1s"
        timeout  = "1s"
      }
    }

    update {
      max_parallel     = 2
      min_healthy_time = "1s"
    }

    task "server" {
      driver = "raw_exec"
      config {
        command = "perl"
        args = ["-MIO::Socket::INET", "-e", <<-PERL
          $SIG{PIPE} = "IGNORE";
          my $server = IO::Socket::INET->new(LocalPort => $ENV{NOMAD_PORT_http}, Listen => 16) or die $!;
          while (my $client = $server->accept) { print $client "hello from $ENV{NOMAD_ALLOC_ADDR_http}\n" }
        PERL
        ]
      }
    }

    task "neighbour" {
      driver = "raw_exec"
      lifecycle {
        hook = "poststart"
      }
      config {
        command = "perl"
        args = ["-MIO::Socket::INET", "-e", <<-PERL
          my $server;
          sleep 1 until $server = IO::Socket::INET->new("127.0.0.1:8080");
          print <$server>;
        PERL
        ]
      }
    }
  }
}
