// The Apache RocketMQ Go push consumer as a contestant. perf/README.md gives the protocol.
package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

var (
	nameServer = flag.String("name-server", "", "")
	topic      = flag.String("topic", "", "")
	group      = flag.String("group", "", "")
	count      = flag.Uint("count", 0, "")
	warm       = flag.Uint("warm", 0, "")
	timed      = flag.Bool("timed", false, "")
	sleepMs    = flag.Int("sleep-ms", 0, "")
	tags       = flag.String("tags", "*", "")
	useTLS     = flag.Bool("tls", false, "")

	// Zero leaves the client's default in place.
	threads      = flag.Int("threads", 0, "")
	pullBatch    = flag.Int("pull-batch", 0, "")
	consumeBatch = flag.Int("consume-batch", 0, "")
	threshold    = flag.Int("threshold", 0, "")
	gcPercent    = flag.Int("gc-percent", 0, "")

	total       atomic.Uint64
	latenciesNs = []int64{}
)

func mark(seen uint) {
	fmt.Printf("{\"seen\":%d,\"at_ns\":%d}\n", seen, time.Now().UnixNano())
}

func record(body []byte) {
	const odd = 0x5851F42D4C957F2D
	var enteredNs int64
	if *timed {
		enteredNs = time.Now().UnixNano()
	}
	spread := binary.BigEndian.Uint64(body) * odd
	seen := uint(uint32(total.Add((spread^spread>>32)*odd&^0xFFFFFFFF | 1)))
	if seen <= uint(len(latenciesNs)) {
		atomic.StoreInt64(&latenciesNs[seen-1], enteredNs-int64(binary.BigEndian.Uint64(body[8:])))
	}
	if seen == 1 || seen == *warm || seen == *count {
		mark(seen)
	}
	if *sleepMs > 0 {
		time.Sleep(time.Duration(*sleepMs) * time.Millisecond)
	}
}

func listen(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	for _, message := range messages {
		record(message.Body)
	}
	return consumer.ConsumeSuccess, nil
}

func options() []consumer.Option {
	chosen := []consumer.Option{
		consumer.WithGroupName(*group),
		// Without a resolver the client looks its name server up over HTTP.
		consumer.WithNsResolver(primitive.NewPassthroughResolver([]string{*nameServer})),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
		consumer.WithTls(*useTLS),
	}
	if *threads > 0 {
		chosen = append(chosen, consumer.WithConsumeGoroutineNums(*threads))
	}
	if *pullBatch > 0 {
		chosen = append(chosen, consumer.WithPullBatchSize(int32(*pullBatch)))
	}
	if *consumeBatch > 0 {
		chosen = append(chosen, consumer.WithConsumeMessageBatchMaxSize(*consumeBatch))
	}
	if *threshold > 0 {
		// The limits for a topic overwrite those for a queue, so they are raised as well.
		chosen = append(chosen,
			consumer.WithPullThresholdForQueue(int64(*threshold)),
			consumer.WithPullThresholdForTopic(*threshold*100),
			consumer.WithPullThresholdSizeForTopic(102400),
			consumer.WithConsumeConcurrentlyMaxSpan(65535))
	}
	return chosen
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	var flags []string
	for _, argument := range os.Args[1:] {
		flags = append(flags, "-"+argument)
	}
	check(flag.CommandLine.Parse(flags))
	if *nameServer == "" {
		log.Fatal("name-server is missing")
	}
	if *timed {
		latenciesNs = make([]int64, *count)
	}
	if *gcPercent != 0 {
		debug.SetGCPercent(*gcPercent)
	}
	rlog.SetLogLevel("error")

	mark(0)
	client, err := consumer.NewPushConsumer(options()...)
	check(err)
	check(client.Subscribe(*topic, consumer.MessageSelector{Type: consumer.TAG, Expression: *tags}, listen))
	check(client.Start())

	bufio.NewScanner(os.Stdin).Scan()
	sum := total.Load()
	check(json.NewEncoder(os.Stdout).Encode(map[string]any{
		"count": uint32(sum), "checksum": sum >> 32, "latencies_ns": latenciesNs,
	}))
}
