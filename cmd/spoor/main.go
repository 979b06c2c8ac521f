// Command spoor is a real-time entity profile store.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"spoor/app/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal terminates the process immediately
	// Set the GC's memory limit to 80% of the cgroup's, to avoid an OOM kill. GOMEMLIMIT overrides it; without a cgroup it is a no-op.
	_, _ = memlimit.Set(memlimit.WithRatio(0.8))
	os.Exit(cli.Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
