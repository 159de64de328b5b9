"""From raw series to signals: known names, entities, rates and the regular grid."""
