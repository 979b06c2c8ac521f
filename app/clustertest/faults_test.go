//go:build cluster

package clustertest

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"spoor/ingest/kafka"
	"spoor/ingest/stream/streamtest"
	"spoor/internal/testutil"
	"spoor/store"
	"spoor/store/cql/cqltest"
	"spoor/store/hbase"
)

func TestFaultsOnHBase(t *testing.T) {
	namespace := newNamespace(t)
	library, _ := cqltest.NewKeyspaceURL(t)
	s := newDeployment(t, namespace.String(), library)
	splitRegions := func(tables ...store.Table) {
		for _, table := range tables {
			testutil.RequireNoError(t, hbase.SplitRegion(t.Context(), namespace, table, []byte{0x80, 0}))
		}
	}

	s.verifyRecovery("a consumer is killed", s.killConsumer)
	s.verifyRecovery("a member joins and leaves", func() {
		third := s.startProcess(t, s.topic.getConsumeArgs()...)
		s.topic.waitForMembers(t, 3)
		testutil.RequireNoError(t, third.terminate(syscall.SIGTERM))
	})
	s.verifyRecovery("partitions are added", func() {
		admin, err := kafka.NewAdmin(t.Context(), s.topic.cluster)
		testutil.RequireNoError(t, err)
		defer admin.Close()
		testutil.RequireNoError(t, admin.GrowTopic(t.Context(), s.topic.name, 6))
		s.topic.reconnectProducer(t)
	})
	s.verifyRecovery("regions split under writes", func() { splitRegions(store.Dictionary, store.IndexLog) })
	s.verifyRecovery("a region splits under scans and writes", func() { s.injectFaultDuringScan(func() { splitRegions(store.Events) }) })
	s.verifyRecovery("HBase is frozen", func() { suspendServer(t, "hbase", s.expectUnavailable) })
	s.verifyRecovery("HBase is killed", func() { streamtest.CrashServer(t, "hbase", s.expectUnavailable) })
	s.verifyRecovery("the library is killed", func() { streamtest.CrashServer(t, "cassandra", func() {}) })
	s.verifyRecovery("Kafka is killed", func() { streamtest.CrashServer(t, "kafka", func() {}) })
	s.verifyRecovery("the group is rewound to offset zero", s.resetOffsets)
	s.verifyKilledMaintenance()
}

func TestFaultsOnCQL(t *testing.T) {
	keyspace, _ := cqltest.NewKeyspaceURL(t)
	s := newDeployment(t, keyspace, keyspace)
	s.verifyRecovery("Cassandra is frozen", func() { suspendServer(t, "cassandra", s.expectUnavailable) })
	s.verifyRecovery("Cassandra and a consumer are killed", func() {
		streamtest.CrashServer(t, "cassandra", func() {
			s.expectUnavailable()
			_ = s.consumers[0].terminate(syscall.SIGKILL)
		})
		s.killConsumer()
	})
	s.verifyKilledMaintenance()
}

// killConsumer kills a consumer and starts another, which gets the partitions once the old session expires.
func (d *deployment) killConsumer() {
	_ = d.consumers[0].terminate(syscall.SIGKILL)
	d.consumers[0] = d.startProcess(d, d.topic.getConsumeArgs()...)
}

func (d *deployment) resetOffsets() {
	for _, consumer := range d.consumers {
		testutil.RequireNoError(d, consumer.terminate(syscall.SIGTERM))
	}
	testutil.WaitForSuccess(d, func() error {
		return d.topic.runWithAdmin(func(_ sarama.Client, admin sarama.ClusterAdmin) error { return admin.DeleteConsumerGroup(d.topic.name) })
	})
	d.startConsumers()
}

// injectFaultDuringScan calls fault while `spoor verify` scans the store in a loop.
func (d *deployment) injectFaultDuringScan(fault func()) {
	var scanning sync.WaitGroup
	defer scanning.Wait()
	done := make(chan struct{})
	defer close(done)
	scanning.Go(func() {
		for {
			if out, err := d.newCommand("verify").CombinedOutput(); err != nil {
				d.Errorf("verify: %v\n%s", err, out)
			}
			select {
			case <-done:
				return
			default:
			}
		}
	})
	fault()
}

// verifyKilledMaintenance must run last: learning updates positions, which would hide any that a fault had lost.
func (d *deployment) verifyKilledMaintenance() {
	d.Log("maintenance is killed")
	d.injectFaultDuringIngest(func() {
		maintenance := d.startProcess(d, "maintain")
		time.Sleep(500 * time.Millisecond)
		_ = maintenance.terminate(syscall.SIGKILL)
		d.runCommand(d, "maintain")
	})
	d.runCommand(d, "maintain")
	d.runCommand(d, "verify")
	time.Sleep(time.Second)
	d.harness.Model.MarkMaintained()
	d.harness.Check(5)
}

func TestConsumerMemoryIsBoundedDuringOutage(t *testing.T) {
	const backlogMB, maxMemoryMB, linesPerMB = 600, 300, 8
	cli, k := cliRunner{"--store", newNamespace(t).String()}, newTopic(t)
	consumer := cli.startProcess(t, k.getConsumeArgs()...)
	k.waitForMembers(t, 1)
	suspendServer(t, "hbase", func() {
		randomBytes, lines := make([]byte, 3<<18/linesPerMB), make([]string, linesPerMB)
		for i := range lines {
			_, err := rand.Read(randomBytes)
			testutil.RequireNoError(t, err)
			lines[i] = fmt.Sprintf(`{"device":"d%d","time":"2026-03-01T00:00:00Z","noise":%q}`, i, base64.StdEncoding.EncodeToString(randomBytes))
		}
		for range backlogMB {
			testutil.RequireNoError(t, k.sendLines(t.Context(), lines))
		}
		time.Sleep(2 * time.Second)
		consumer.requireRunning(t)
		if peak := consumer.readPeakMemoryMB(t); peak > maxMemoryMB {
			t.Errorf("the consumer's peak memory is %d MB with a backlog of %d MB", peak, backlogMB)
		}
		if k.runWithAdmin(k.checkCommitted) == nil {
			t.Error("offsets were committed while the store was frozen")
		}
		_ = consumer.terminate(syscall.SIGKILL)
	})
}
