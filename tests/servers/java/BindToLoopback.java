import java.util.concurrent.atomic.AtomicInteger;
import javassist.CannotCompileException;
import javassist.ClassPool;
import javassist.CtClass;
import javassist.expr.ExprEditor;
import javassist.expr.NewExpr;

/**
 * Writes copies of RocketMQ's listeners that bind to loopback: the replication listener has no bind
 * address, and in version 4 no listener has one. Takes a folder, then the names of the classes.
 */
public class BindToLoopback {
    public static void main(String[] arguments) throws Exception {
        ClassPool.getDefault().appendPathList(System.getProperty("java.class.path"));
        for (int at = 1; at < arguments.length; at++) {
            CtClass listener = ClassPool.getDefault().get(arguments[at]);
            AtomicInteger changed = new AtomicInteger();
            listener.instrument(new ExprEditor() {
                @Override
                public void edit(NewExpr made) throws CannotCompileException {
                    if (made.getClassName().equals("java.net.InetSocketAddress")
                            && made.getSignature().equals("(I)V")) {
                        made.replace("$_ = new java.net.InetSocketAddress(\"127.0.0.1\", $1);");
                        changed.incrementAndGet();
                    }
                }
            });
            if (changed.get() == 0) {
                throw new IllegalStateException(arguments[at] + " no longer binds as it did");
            }
            listener.writeFile(arguments[0]);
        }
    }
}
