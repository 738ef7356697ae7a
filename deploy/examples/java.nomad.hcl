# A Java program that says which runtime it has. Its node must run as root, and have Java 11 or later.
#
# To need no download, it runs a source file. Most jobs fetch a jar with an `artifact` block, and set `jar_path`.

job "java-hello" {
  type = "batch"

  constraint {
    attribute = "${attr.driver.java.version}"
    operator  = "version"
    value     = ">= 11"
  }

  group "greeter" {
    task "greet" {
      driver = "java"

      config {
        class       = "local/Hello.java"
        jvm_options = ["-Xmx64m"]
        args        = ["${node.unique.name}"]
      }

      template {
        destination = "local/Hello.java"
        data        = <<-EOT
          public class Hello {
            public static void main(String[] args) {
              System.out.println("Hello from Java " + Runtime.version() + " on " + args[0]);
            }
          }
        EOT
      }

      resources {
        cpu    = 100
        memory = 256
      }
    }
  }
}
