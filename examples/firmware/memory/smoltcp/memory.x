/* The board has 4 MiB of each. These are the sizes of a small part, and the linker holds us to them. */
MEMORY
{
  FLASH : ORIGIN = 0x00000000, LENGTH = 96K
  RAM   : ORIGIN = 0x20000000, LENGTH = 32K
}
