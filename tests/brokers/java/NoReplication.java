import org.apache.rocketmq.store.ha.DefaultHAService;

/** RocketMQ's replication listener has no bind address, so the test brokers go without it. */
public class NoReplication extends DefaultHAService {
    @Override
    public void start() {}

    @Override
    public void shutdown() {}
}
