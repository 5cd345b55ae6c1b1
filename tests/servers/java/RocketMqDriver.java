import com.alibaba.fastjson2.JSON;
import com.alibaba.fastjson2.JSONObject;
import com.google.common.hash.Hashing;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.reflect.Modifier;
import java.nio.charset.StandardCharsets;
import java.util.*;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.PopCallback;
import org.apache.rocketmq.client.consumer.PopResult;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.SubscriptionGroupAttributes;
import org.apache.rocketmq.common.TopicAttributes;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.attribute.Attribute;
import org.apache.rocketmq.common.attribute.EnumAttribute;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.RequestCode;
import org.apache.rocketmq.remoting.protocol.header.AckMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ExtraInfoUtil;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;
import org.apache.rocketmq.remoting.protocol.statictopic.TopicConfigAndQueueMapping;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** The makers' clients, as the tests' independent check: one JSON request a line, one reply a line. */
@SuppressWarnings("deprecation")
public class RocketMqDriver {
    static final int TIMEOUT = 120_000;
    final RPCHook login;
    final DefaultMQAdminExt admin;
    final DefaultMQProducer producer;
    final DefaultMQPullConsumer reader;
    DefaultMQPushConsumer member;
    CountDownLatch gate;

    RocketMqDriver(String user, String password) throws Exception {
        login = new AclClientRPCHook(new SessionCredentials(user, password));
        admin = new DefaultMQAdminExt(login, TIMEOUT);
        admin.start();
        producer = new DefaultMQProducer("driver", login);
        producer.setSendMsgTimeout(TIMEOUT);
        producer.start();
        reader = puller("TOOLS_CONSUMER");
    }

    public static void main(String[] arguments) throws Exception {
        RocketMqDriver driver = new RocketMqDriver(arguments[0], arguments[1]);
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            JSONObject reply = new JSONObject();
            try {
                reply.put("result", driver.serve(JSON.parseObject(line)));
            } catch (Exception error) {
                reply.put("error", error + ": " + error.getCause());
            }
            System.out.writeBytes(("reply " + reply + "\n").getBytes(StandardCharsets.UTF_8));
            System.out.flush();
        }
        Runtime.getRuntime().halt(0);
    }

    Object serve(JSONObject request) throws Exception {
        String address = request.getString("address");
        String topic = request.getString("topic");
        String group = request.getString("group");
        MessageQueue queue =
                new MessageQueue(topic, request.getString("broker"), request.getIntValue("queue"));
        switch (request.getString("do")) {
            case "createTopic" -> {
                int count = request.getIntValue("count");
                TopicConfig config = new TopicConfig(topic, count, count, 6);
                config.setAttributes(additions(request));
                admin.createAndUpdateTopicConfig(address, config);
            }
            case "deleteTopic" -> {
                admin.deleteTopicInBroker(Set.of(address), topic);
                admin.deleteTopicInNameServer(Set.of(admin.getNamesrvAddr()), topic);
            }
            case "features" -> {
                return List.of(
                        features(TopicConfigAndQueueMapping.class, TopicAttributes.ALL),
                        features(SubscriptionGroupConfig.class, SubscriptionGroupAttributes.ALL));
            }
            case "transact" -> transact(topic, LocalTransactionState.valueOf(request.getString("outcome")));
            case "pop" -> {
                return pop(address, group, queue, request);
            }
            case "queueOfKey" -> {
                return Hashing.consistentHash(request.getString("key").hashCode(), request.getIntValue("count"));
            }
            case "topics" -> {
                return admin.getAllTopicConfig(address, TIMEOUT).getTopicConfigTable();
            }
            case "routed" -> {
                return admin.examineTopicRouteInfo(topic).getQueueDatas();
            }
            case "groups" -> {
                return admin.getAllSubscriptionGroup(address, TIMEOUT).getSubscriptionGroupTable();
            }
            case "createGroup" -> {
                SubscriptionGroupConfig config = new SubscriptionGroupConfig();
                config.setGroupName(group);
                config.setRetryMaxTimes(7);
                config.setAttributes(additions(request));
                admin.createAndUpdateSubscriptionGroupConfig(address, config);
            }
            case "commit" -> admin.updateConsumeOffset(address, group, queue, request.getLong("offset"));
            case "offsets" -> {
                var all = RemotingCommand.createRequestCommand(RequestCode.GET_ALL_CONSUMER_OFFSET, null);
                var reply = api().getRemotingClient().invokeSync(address, all, TIMEOUT);
                return JSON.parseObject(reply.getBody()).get("offsetTable");
            }
            case "end" -> {
                return api().getMaxOffset(address, queue, TIMEOUT);
            }
            case "send" -> send(queue, request);
            case "read" -> {
                return pull(reader, queue, 0, Integer.MAX_VALUE).stream().map(this::shown).toList();
            }
            case "consume" -> {
                return consume(group, queue, request.getIntValue("limit"));
            }
            case "reject" -> {
                for (MessageExt message : pull(reader, queue, 0, Integer.MAX_VALUE)) {
                    reader.sendMessageBack(message, request.getIntValue("level", -1), queue.getBrokerName(), group);
                }
            }
            case "join" -> join(group, topic, request);
            case "members" -> {
                return admin.examineConsumerConnectionInfo(group, address).getConnectionSet().size();
            }
            case "leave" -> {
                gate.countDown();
                member.shutdown();
            }
            case "createUser" -> admin.createUser(
                    address, request.getString("user"), request.getString("password"), "Normal");
            case "acls" -> {
                return admin.listAcl(address, null, null);
            }
            default -> throw new IllegalArgumentException(request.getString("do"));
        }
        return null;
    }

    MQClientAPIImpl api() {
        return reader.getDefaultMQPullConsumerImpl().getRebalanceImpl().getmQClientFactory().getMQClientAPIImpl();
    }

    static Map<String, String> additions(JSONObject request) {
        Map<String, String> additions = new HashMap<>();
        if (request.containsKey("attributes")) {
            request.getJSONObject("attributes").forEach((name, value) -> additions.put("+" + name, (String) value));
        }
        return additions;
    }

    /** The fields of a kind of config, and its attributes; with each value, where they are few. */
    static List<String> features(Class<?> config, Map<String, Attribute> attributes) throws Exception {
        List<String> names = new ArrayList<>();
        for (Class<?> each = config; each != null; each = each.getSuperclass()) {
            for (var field : each.getDeclaredFields()) {
                if (!Modifier.isStatic(field.getModifiers())) {
                    names.add(field.getName());
                }
            }
        }
        var values = EnumAttribute.class.getDeclaredField("universe");
        values.setAccessible(true);
        for (Attribute attribute : attributes.values()) {
            if (attribute instanceof EnumAttribute && attributes == TopicAttributes.ALL) {
                ((Set<?>) values.get(attribute)).forEach(kind -> names.add(attribute.getName() + "=" + kind));
            } else {
                names.add(attribute.getName());
            }
        }
        return names;
    }

    void transact(String topic, LocalTransactionState outcome) throws Exception {
        TransactionMQProducer sender = new TransactionMQProducer("transactions", login);
        sender.setInstanceName("pullers");
        sender.setSendMsgTimeout(TIMEOUT);
        sender.setTransactionListener(new TransactionListener() {
            public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
                return outcome;
            }

            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                return outcome;
            }
        });
        sender.start();
        sender.sendMessageInTransaction(new Message(topic, outcome.name().getBytes()), null);
        sender.shutdown();
    }

    /** Takes up to `limit` messages by POP, and acknowledges the first `acks` of them. */
    int pop(String address, String group, MessageQueue queue, JSONObject request) throws Exception {
        PopMessageRequestHeader header = new PopMessageRequestHeader();
        header.setConsumerGroup(group);
        header.setTopic(queue.getTopic());
        header.setQueueId(queue.getQueueId());
        header.setMaxMsgNums(request.getIntValue("limit"));
        header.setInvisibleTime(request.getLongValue("invisible"));
        header.setBornTime(System.currentTimeMillis());
        header.setExpType("TAG");
        header.setExp("*");
        CompletableFuture<PopResult> popped = new CompletableFuture<>();
        api().popMessageAsync(queue.getBrokerName(), address, header, TIMEOUT, new PopCallback() {
            public void onSuccess(PopResult result) {
                popped.complete(result);
            }

            public void onException(Throwable error) {
                popped.completeExceptionally(error);
            }
        });
        List<MessageExt> found = Objects.requireNonNullElse(popped.get().getMsgFoundList(), List.of());
        for (MessageExt message : found.subList(0, Math.min(request.getIntValue("acks"), found.size()))) {
            String receipt = message.getProperty("POP_CK");
            String[] parts = ExtraInfoUtil.split(receipt);
            AckMessageRequestHeader ack = new AckMessageRequestHeader();
            ack.setConsumerGroup(group);
            ack.setTopic(ExtraInfoUtil.getRealTopic(parts, queue.getTopic(), group));
            ack.setQueueId(ExtraInfoUtil.getQueueId(parts));
            ack.setOffset(ExtraInfoUtil.getQueueOffset(parts));
            ack.setExtraInfo(receipt);
            var command = RemotingCommand.createRequestCommand(RequestCode.ACK_MESSAGE, ack);
            api().getRemotingClient().invokeSync(address, command, TIMEOUT);
        }
        return found.size();
    }

    DefaultMQPullConsumer puller(String group) throws Exception {
        DefaultMQPullConsumer consumer = new DefaultMQPullConsumer(group, login);
        consumer.setInstanceName("pullers");
        consumer.setConsumerPullTimeoutMillis(TIMEOUT);
        consumer.start();
        return consumer;
    }

    void send(MessageQueue queue, JSONObject request) throws Exception {
        List<Message> messages = new ArrayList<>();
        for (JSONObject record : request.getList("records", JSONObject.class)) {
            byte[] body = Base64.getDecoder().decode(record.getString("body"));
            Message message = new Message(queue.getTopic(), body);
            message.setFlag(request.getIntValue("flag"));
            record.getJSONObject("properties")
                    .forEach((name, value) -> MessageAccessor.putProperty(message, name, (String) value));
            messages.add(message);
        }
        String style = request.getString("style");
        if (style.equals("batch")) {
            producer.send(messages, queue);
            return;
        }
        boolean plain = style.equals("plain");
        producer.setCompressMsgBodyOverHowmuch(plain ? 4096 : 0);
        producer.setCompressType(plain ? CompressionType.ZLIB : CompressionType.of(style));
        for (Message message : messages) {
            producer.send(message, queue);
        }
    }

    List<MessageExt> pull(DefaultMQPullConsumer consumer, MessageQueue queue, long offset, int limit)
            throws Exception {
        List<MessageExt> found = new ArrayList<>();
        // The first pull after a reset only says where to go on from.
        for (int empty = 0; found.size() < limit && empty < 2; ) {
            PullResult result = consumer.pull(queue, "*", offset, Math.min(32, limit - found.size()));
            if (result.getPullStatus() == PullStatus.FOUND) {
                found.addAll(result.getMsgFoundList());
            } else {
                empty++;
            }
            offset = result.getNextBeginOffset();
        }
        return found;
    }

    List<JSONObject> consume(String group, MessageQueue queue, int limit) throws Exception {
        DefaultMQPullConsumer consumer = puller(group);
        try {
            long offset = Math.max(consumer.fetchConsumeOffset(queue, true), 0);
            List<MessageExt> found = pull(consumer, queue, offset, limit);
            if (!found.isEmpty()) {
                long next = found.get(found.size() - 1).getQueueOffset() + 1;
                consumer.getOffsetStore().updateConsumeOffsetToBroker(queue, next, false);
            }
            return found.stream().map(this::shown).toList();
        } finally {
            consumer.getOffsetStore().removeOffset(queue);
            consumer.shutdown();
        }
    }

    /** A live consumer that handles `limit` messages, then hangs on the next until it leaves. */
    void join(String group, String topic, JSONObject request) throws Exception {
        int limit = request.getIntValue("limit");
        AtomicInteger received = new AtomicInteger();
        CountDownLatch held = gate = new CountDownLatch(1);
        member = new DefaultMQPushConsumer(group, login);
        member.setConsumeThreadMin(1);
        member.setConsumeThreadMax(1);
        member.setPersistConsumerOffsetInterval(200);
        if (request.getBooleanValue("broadcasts")) {
            member.setMessageModel(MessageModel.BROADCASTING);
            member.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        }
        member.subscribe(topic, request.getString("filter"));
        member.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            try {
                if (received.getAndIncrement() >= limit) {
                    held.await();
                }
            } catch (InterruptedException stopped) {
                // Leaving also opens the gate. A refusal here would leave a retry in the group's lag.
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        member.start();
        // Otherwise it may wait half a minute for its first queues.
        var client = member.getDefaultMQPushConsumerImpl().getmQClientFactory();
        client.updateTopicRouteInfoFromNameServer(topic);
        client.sendHeartbeatToAllBrokerWithLock();
        client.doRebalance();
    }

    JSONObject shown(MessageExt message) {
        String body = Base64.getEncoder().encodeToString(message.getBody());
        return JSONObject.of(
                "body", body, "properties", message.getProperties(), "flag", message.getFlag(),
                "born", message.getBornTimestamp());
    }
}
