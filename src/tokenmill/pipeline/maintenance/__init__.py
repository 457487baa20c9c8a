"""Store maintenance: versions, diff, lineage, verify, pin and gc."""
