import java.io.IOException;
import java.util.concurrent.CompletableFuture;
import sun.misc.Signal;

/** Runs its argument as a shell script, passes signals on to it, and exits with its code. */
public class Script {
    public static void main(String[] args) throws Exception {
        // The handlers are installed first, because a test sends a signal as soon as the script has printed something.
        CompletableFuture<Process> shell = new CompletableFuture<>();
        for (String name : new String[] {"HUP", "USR1", "TERM"}) {
            Signal.handle(new Signal(name), signal -> send(name, shell.join()));
        }
        shell.complete(new ProcessBuilder("/bin/sh", "-c", args[0]).inheritIO().start());
        System.exit(shell.join().waitFor());
    }

    private static void send(String signal, Process process) {
        try {
            new ProcessBuilder("/bin/sh", "-c", "kill -" + signal + " " + process.pid()).start();
        } catch (IOException error) {
            error.printStackTrace();
        }
    }
}

/** Prints how Java was started. It is in the same jar, whose manifest does not name it. */
class Show {
    public static void main(String[] args) {
        for (String name : new String[] {"java.class.path", "user.dir", "greeting"}) {
            System.out.print(System.getProperty(name) + " ");
        }
        System.out.println(java.util.List.of(args));
    }
}
