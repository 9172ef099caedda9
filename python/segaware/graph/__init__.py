"""Analysis of any NetParameter: parsing, topology, layer traits, geometry and deploy nets."""
