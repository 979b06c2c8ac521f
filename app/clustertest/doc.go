// Package clustertest tests the binary against real servers, which it kills and suspends. Its tests have the build tag cluster;
// `dev/cluster test` runs them.
package clustertest
