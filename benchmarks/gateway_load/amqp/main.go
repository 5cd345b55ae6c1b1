// Publishes persistent, confirmed messages to a durable classic queue while one consumer
// acknowledges each, and prints how many went all the way through in a second.
//
// The exit status is 0 only if every message was confirmed, and consumed once and in order.
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"os"
	"syscall"
	"time"

	amqp10 "github.com/Azure/go-amqp"
	amqp091 "github.com/rabbitmq/amqp091-go"
)

const (
	grace = 30 * time.Second
	// The consumer sets the pace, so that a run measures no growing backlog.
	backlog = 10000
)

var (
	url      = flag.String("url", "", "amqp://user:password@host:port")
	protocol = flag.String("protocol", "0-9-1", "0-9-1 or 1.0")
	duration = flag.Duration("duration", 3*time.Second, "how long to publish")
	window   = flag.Int("window", 100, "unconfirmed publishes, and unacknowledged deliveries")
	size     = flag.Int("size", 128, "bytes in a payload, at least 8")

	queue = fmt.Sprintf("load-%d", os.Getpid())
	ctx   = context.Background()
)

// A peer is a publisher and a consumer, each on a connection of its own.
type peer struct {
	send    func(body []byte) (confirmed func() error)
	receive func() []byte
}

func check(err error) {
	if err != nil {
		fmt.Printf("result ok=0 error=%q\n", err)
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func channel() *amqp091.Channel {
	return must(must(amqp091.Dial(*url)).Channel())
}

func peer091() peer {
	out, in := channel(), channel()
	check(out.Confirm(false))
	check(in.Qos(*window, 0, false))
	deliveries := must(in.Consume(queue, "", false, false, false, false, nil))
	return peer{
		send: func(body []byte) func() error {
			message := amqp091.Publishing{DeliveryMode: amqp091.Persistent, Body: body}
			confirmation := must(out.PublishWithDeferredConfirm("", queue, false, false, message))
			return func() error {
				if !confirmation.Wait() {
					return errors.New("a publish was not confirmed")
				}
				return nil
			}
		},
		receive: func() []byte {
			delivery := <-deliveries
			check(delivery.Ack(false))
			return delivery.Body
		},
	}
}

func peer10() peer {
	session := func() *amqp10.Session {
		return must(must(amqp10.Dial(ctx, *url, nil)).NewSession(ctx, nil))
	}
	address := "/queues/" + queue
	out := must(session().NewSender(ctx, address, nil))
	in := must(session().NewReceiver(ctx, address, &amqp10.ReceiverOptions{Credit: int32(*window)}))
	return peer{
		send: func(body []byte) func() error {
			message := amqp10.NewMessage(body)
			message.Header = &amqp10.MessageHeader{Durable: true, Priority: 4}
			receipt := must(out.SendWithReceipt(ctx, message, nil))
			return func() error {
				if _, accepted := must(receipt.Wait(ctx)).(*amqp10.StateAccepted); !accepted {
					return errors.New("a publish was not accepted")
				}
				return nil
			}
		},
		receive: func() []byte {
			message := must(in.Receive(ctx, nil))
			check(in.AcceptMessage(ctx, message))
			return message.GetData()
		},
	}
}

// publish puts each message's number into sent, and returns once all are confirmed.
func publish(p peer, sent chan<- uint64) {
	defer close(sent)
	var unconfirmed []func() error
	for number, stop := uint64(0), time.Now().Add(*duration); time.Now().Before(stop); number++ {
		if len(unconfirmed) == *window {
			check(unconfirmed[0]())
			unconfirmed = unconfirmed[1:]
		}
		body := make([]byte, *size)
		binary.BigEndian.PutUint64(body, number)
		unconfirmed = append(unconfirmed, p.send(body))
		sent <- number
	}
	for _, confirmed := range unconfirmed {
		check(confirmed())
	}
}

func cpuSeconds() float64 {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}

func main() {
	flag.Parse()
	connect, known := map[string]func() peer{"0-9-1": peer091, "1.0": peer10}[*protocol]
	if !known || *url == "" || *size < 8 || *window < 1 {
		flag.Usage()
		os.Exit(2)
	}
	time.AfterFunc(*duration+grace, func() { check(errors.New("timeout")) })
	admin := channel()
	must(admin.QueueDeclare(queue, true, false, false, false, nil))
	p := connect()

	sent, count := make(chan uint64, backlog), 0
	start, startCPU := time.Now(), cpuSeconds()
	go publish(p, sent)
	for number := range sent {
		if body := p.receive(); len(body) != *size || binary.BigEndian.Uint64(body) != number {
			check(fmt.Errorf("message %d is missing, repeated or changed", number))
		}
		count++
	}
	seconds, cpu := time.Since(start).Seconds(), cpuSeconds()-startCPU
	must(admin.QueueDelete(queue, false, false, false))
	fmt.Printf("result ok=1 received=%d secs=%.3f msg_per_s=%.0f gen_cpu=%.2f\n",
		count, seconds, float64(count)/seconds, cpu/seconds)
}
