import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.AuthenticationFactory;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.common.schema.KeyValue;
import org.apache.pulsar.common.schema.KeyValueEncodingType;

/** The Python client has no key-value schema. Sends one message with it to each topic. */
public class KeyValues {
    public static void main(String[] arguments) throws Exception {
        var client = PulsarClient.builder()
                .serviceUrl(arguments[0])
                .authentication(AuthenticationFactory.token(arguments[1]))
                .operationTimeout(120, TimeUnit.SECONDS)
                .build();
        var schema = Schema.KeyValue(Schema.INT32, Schema.STRING, KeyValueEncodingType.SEPARATED);
        for (int at = 2; at < arguments.length; at++) {
            var producer = client.newProducer(schema).topic(arguments[at]).enableBatching(false).create();
            producer.send(new KeyValue<>(7, "seven"));
        }
        Runtime.getRuntime().halt(0);
    }
}
