package ingest

// SetSpillThreshold makes each partition spill to disk at fingerprintCount fingerprints.
func (d *DuplicateCounter) SetSpillThreshold(fingerprintCount int) {
	d.spillBytes = fingerprintCount * fingerprintBytes
}
