import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.AuthenticationFactory;
import org.apache.pulsar.client.api.PulsarClient;

/** The Python client has no transactions. Each ending is commit, abort or open, for two messages. */
public class Transactions {
    public static void main(String[] arguments) throws Exception {
        var client = PulsarClient.builder()
                .serviceUrl(arguments[0])
                .authentication(AuthenticationFactory.token(arguments[1]))
                .operationTimeout(120, TimeUnit.SECONDS)
                .enableTransaction(true)
                .build();
        for (int at = 2; at < arguments.length; at += 2) {
            var producer = client.newProducer().topic(arguments[at]).sendTimeout(0, TimeUnit.SECONDS).create();
            for (String ending : arguments[at + 1].split(",")) {
                var transaction = client.newTransaction().withTransactionTimeout(1, TimeUnit.HOURS).build().get();
                producer.newMessage(transaction).value(ending.getBytes()).send();
                producer.newMessage(transaction).value(ending.getBytes()).send();
                if (!ending.equals("open")) {
                    (ending.equals("commit") ? transaction.commit() : transaction.abort()).get();
                }
            }
        }
        Runtime.getRuntime().halt(0);
    }
}
